//! The threads and processes of one recording that are alive, and the booking of their time.

use std::collections::VecDeque;
use std::rc::Rc;

use offtrace_format::{Cpu, Exec, Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::machine::{Machine, Missing, Phase, Step, Stretch};
use super::{Cause, Finding, Output, Outsider, Parts, Party, Process, Sleeps, Span, Thread};
use crate::index::{Position, ProcessIx, RecordingIx, ThreadIx};

/// What `/proc` tells about a process can arrive this long after one of its threads has ended.
const SETTLE_DELAY: Nanos = Nanos::from_millis(2000);

pub struct Newcomer<'a> {
    pub pid: Pid,
    pub tid: Tid,
    pub parent: Option<Pid>,
    pub first_seen: Nanos,
    pub comm: &'a Text,
    pub was_forked: bool,
}

struct Live {
    machine: Machine,
    thread: ThreadIx,
    /// With the tid, it identifies the thread.
    first_seen: Nanos,
    parts: Parts,
    sleeps: Sleeps,
    /// It is listed in `at_risk`.
    is_at_risk: bool,
}

pub struct Roster {
    recording: RecordingIx,
    window: Span,
    live: FxHashMap<Tid, Live>,
    /// The threads that a loss would affect. Repeated losses thus skip the sleeping crowd.
    at_risk: Vec<Tid>,
    /// Threads that were alive at a gap, and when it began.
    suspended: FxHashMap<Tid, (Live, Nanos)>,
    processes: FxHashMap<Pid, ProcessIx>,
    /// Who else a tid stands for: an outsider, or a thread that wakes others while it exits.
    others: FxHashMap<Tid, Party>,
    unsettled: VecDeque<(Nanos, ThreadIx)>,
}

impl Roster {
    pub fn new(recording: RecordingIx, window: Span) -> Self {
        let (live, at_risk, suspended, processes, others, unsettled) = Default::default();
        Self { recording, window, live, at_risk, suspended, processes, others, unsettled }
    }

    pub fn thread(&self, tid: Tid) -> Option<ThreadIx> {
        self.live.get(&tid).map(|live| live.thread)
    }

    pub fn thread_even_if_exited(&self, tid: Tid) -> Option<ThreadIx> {
        self.thread(tid).or_else(|| match self.others.get(&tid) {
            Some(&Party::Thread(thread)) => Some(thread),
            _ => None,
        })
    }

    pub fn process(&self, leader: Tid) -> Option<ProcessIx> {
        self.processes.get(&Pid(leader.0)).copied()
    }

    #[inline(always)]
    pub fn party(&mut self, tid: Tid, out: &mut Output) -> Party {
        let known = self.thread(tid).map(Party::Thread).or_else(|| self.others.get(&tid).copied());
        known.unwrap_or_else(|| self.add_outsider(tid, Text::default(), out))
    }

    /// Inlined with all that it calls, it shrinks to the one kind of step that each caller has.
    #[inline(always)]
    pub fn step(&mut self, tid: Tid, time: Nanos, step: Step, out: &mut Output) {
        let Some(live) = self.live.get_mut(&tid) else {
            return out.tally.count_if(true, "events_without_thread");
        };
        if let Some(stretch) = live.machine.step(time, step) {
            live.book(stretch, self.window, out);
        }
        if !live.is_at_risk {
            live.is_at_risk = true;
            self.at_risk.push(tid);
        }
    }

    /// Takes in a thread that a segment's opening names, unless it is known.
    pub fn confirm(&mut self, newcomer: &Newcomer, time: Nanos, phase: Phase, out: &mut Output) {
        let Newcomer { tid, first_seen, .. } = *newcomer;
        if self.live.get(&tid).is_some_and(|live| live.first_seen == first_seen) {
            return;
        }
        match self.suspended.remove(&tid) {
            Some((mut live, _)) if live.first_seen == first_seen => {
                let unknown = live.machine.resume(time, phase);
                live.book(unknown, self.window, out);
                self.enlist(tid, live, time, out);
                self.rename(tid, newcomer.comm, out);
            }
            other => {
                if let Some((live, gap_start)) = other {
                    self.retire(live, gap_start, false, out);
                }
                self.add(newcomer, time, phase, out);
            }
        }
    }

    pub fn add(&mut self, newcomer: &Newcomer, time: Nanos, phase: Phase, out: &mut Output) {
        let Newcomer { pid, tid, parent, first_seen, comm, was_forked } = *newcomer;
        self.end_unseen(tid, time, out);
        let census = &mut out.census;
        let thread = ThreadIx::new(census.threads.len());
        let creator =
            parent.filter(|_| was_forked).and_then(|pid| self.processes.get(&pid).copied());
        if was_forked && parent != Some(pid) {
            self.processes.remove(&pid);
        }
        let life = Span { start: time, end: time };
        let process = *self.processes.entry(pid).or_insert_with(|| {
            let creator = creator.map(|creator| &census.processes[creator]);
            let inherited = creator.map(|of| (of.title.clone(), of.cgroup.clone()));
            let (title, cgroup) = inherited.unwrap_or_default();
            census.processes.push(Process {
                recording: self.recording,
                pid,
                parent_pid: parent.filter(|&parent| parent != pid),
                leader: thread,
                title,
                cgroup,
                life,
                was_forked,
                has_exited: false,
                live_threads: 0,
            })
        });
        census.processes[process].live_threads += 1;
        if tid == pid.leader() {
            census.processes[process].leader = thread;
        }
        census.text_bytes += comm.as_bytes().len();
        let (comm, parts, sleeps) = (comm.clone(), Parts::default(), Sleeps::default());
        census.threads.push(Thread {
            process,
            tid,
            comm,
            observed: life,
            parts,
            sleeps,
            is_selected: false,
        });
        let machine = Machine::new(thread, time, phase);
        self.enlist(
            tid,
            Live { machine, thread, first_seen, parts, sleeps, is_at_risk: false },
            time,
            out,
        );
    }

    pub fn exec(&mut self, tid: Tid, exec: &Exec, time: Nanos, cpu: Cpu, out: &mut Output) {
        if exec.former_tid != tid {
            let (pid, comm) = (Pid(tid.0), &exec.comm);
            let heir =
                Newcomer { pid, tid, parent: None, first_seen: time, comm, was_forked: false };
            self.add(&heir, time, Phase::Running { cpu, wake: None }, out);
            // It has been running under the leader's tid, so its own last wait never ended.
            self.end_unseen(exec.former_tid, time, out);
        }
        self.step(tid, time, Step::SeenRunning(cpu), out);
        self.rename(tid, &exec.comm, out);
        if let Some(process) = self.process(tid) {
            out.census.processes[process].title = None;
        }
    }

    pub fn exit(&mut self, tid: Tid, time: Nanos, out: &mut Output) {
        self.step(tid, time, Step::Exit, out);
        if let Some(live) = self.live.remove(&tid) {
            self.others.insert(tid, Party::Thread(live.thread));
            self.retire(live, time, true, out);
        }
    }

    pub fn rename(&mut self, tid: Tid, comm: &Text, out: &mut Output) {
        if let Some(thread) = self.thread(tid) {
            let before = std::mem::replace(&mut out.census.threads[thread].comm, comm.clone());
            out.census.text_bytes += comm.as_bytes().len();
            out.census.text_bytes -= before.as_bytes().len();
        }
    }

    pub fn retitle(&mut self, leader: Tid, title: &Text, out: &mut Output) {
        if let Some(process) = self.process(leader) {
            let census = &mut out.census;
            replace(&mut census.processes[process].title, title, &mut census.text_bytes);
        }
    }

    pub fn regroup(&mut self, leader: Tid, cgroup: &Text, out: &mut Output) {
        if let Some(process) = self.process(leader) {
            let census = &mut out.census;
            replace(&mut census.processes[process].cgroup, cgroup, &mut census.text_bytes);
        }
    }

    pub fn name_outsider(&mut self, tid: Tid, comm: &Text, out: &mut Output) {
        self.add_outsider(tid, comm.clone(), out);
    }

    /// Any thread may have run on `cpu` unseen, except one that is running on another.
    pub fn lose(&mut self, cpu: Cpu, time: Nanos, out: &mut Output) {
        let mut at_risk = std::mem::take(&mut self.at_risk);
        at_risk.sort_unstable();
        at_risk.dedup();
        at_risk.retain(|tid| {
            let Some(live) = self.live.get_mut(tid) else { return false };
            live.is_at_risk = live.machine.cpu().is_some_and(|running_on| running_on != cpu);
            if !live.is_at_risk && !live.machine.is_unknown() {
                live.cut(time, self.window, out);
            }
            live.is_at_risk
        });
        self.at_risk = at_risk;
    }

    /// Nothing is known about anyone from `time` on, until a segment names them again.
    pub fn suspend(&mut self, time: Nanos, out: &mut Output) {
        self.end_suspended(out);
        self.at_risk.clear();
        let mut live: Vec<_> = std::mem::take(&mut self.live).into_iter().collect();
        live.sort_unstable_by_key(|(_, live)| live.thread);
        for (tid, mut live) in live {
            live.cut(time, self.window, out);
            self.suspended.insert(tid, (live, time));
        }
    }

    pub fn end_suspended(&mut self, out: &mut Output) {
        let mut gone: Vec<_> = std::mem::take(&mut self.suspended).into_values().collect();
        gone.sort_unstable_by_key(|(live, _)| live.thread);
        gone.into_iter().for_each(|(live, time)| self.retire(live, time, false, out));
    }

    pub fn settle_due(&mut self, now: Nanos, out: &mut Output) {
        while let Some(&(end, thread)) = self.unsettled.front()
            && end + SETTLE_DELAY <= now
        {
            self.unsettled.pop_front();
            out.findings.push(Finding::Settled(thread));
        }
    }

    fn enlist(&mut self, tid: Tid, live: Live, time: Nanos, out: &mut Output) {
        self.end_unseen(tid, time, out);
        self.others.remove(&tid);
        self.at_risk.push(tid);
        self.live.insert(tid, Live { is_at_risk: true, ..live });
    }

    /// The tid has passed on, so its last owner has ended by now.
    fn end_unseen(&mut self, tid: Tid, time: Nanos, out: &mut Output) {
        if self.live.contains_key(&tid) {
            self.exit(tid, time, out);
        }
    }

    fn retire(&mut self, live: Live, end: Nanos, has_exited: bool, out: &mut Output) {
        let thread = &mut out.census.threads[live.thread];
        thread.observed = Span { end, ..thread.observed }.within(self.window);
        (thread.parts, thread.sleeps) = (live.parts, live.sleeps);
        let process = &mut out.census.processes[thread.process];
        process.live_threads -= 1;
        process.life.end = process.life.end.max(end);
        if process.live_threads == 0 {
            process.has_exited = has_exited;
            if self.processes.get(&process.pid) == Some(&thread.process) {
                self.processes.remove(&process.pid);
            }
        }
        self.unsettled.push_back((end, live.thread));
    }

    fn add_outsider(&mut self, tid: Tid, comm: Text, out: &mut Output) -> Party {
        let outsider = Outsider { recording: self.recording, tid, comm };
        let party = Party::Outsider(out.census.add_outsider(outsider));
        self.others.insert(tid, party);
        party
    }
}

impl Live {
    fn cut(&mut self, time: Nanos, window: Span, out: &mut Output) {
        if let Some(stretch) = self.machine.step(time, Step::Edge) {
            self.book(stretch, window, out);
        }
    }

    #[inline(always)]
    fn book(&mut self, stretch: Stretch, window: Span, out: &mut Output) {
        match stretch {
            Stretch::Ran(span, cpu) => {
                let span = span.within(window);
                self.parts.on_cpu += span.length();
                if out.wants_runs && span.length() > Nanos::ZERO {
                    out.findings.push(Finding::Ran(self.thread, span, cpu));
                }
            }
            Stretch::Waited(mut wait) => {
                wait.clip(window);
                self.parts.blocked += wait.blocked().length();
                self.parts.runnable += wait.runnable().length();
                if wait.length() > Nanos::ZERO {
                    let has_ended = wait.cause == Cause::Slept && !wait.is_cut_at_end;
                    self.sleeps.ended += u64::from(has_ended);
                    self.sleeps.woken += u64::from(has_ended && wait.wake.is_some());
                    out.findings.push(Finding::Wait(wait));
                }
            }
            Stretch::Unknown(span, missing) => {
                out.tally.count_if(missing == Some(Missing::SwitchIn), "missing_switch_ins");
                out.tally.count_if(missing == Some(Missing::SwitchOut), "missing_switch_outs");
                let span = span.within(window);
                self.parts.unknown += span.length();
                if span.length() > Nanos::ZERO {
                    out.findings.push(Finding::Unknown(self.thread, span));
                }
            }
        }
    }
}

/// Keeps the count of bytes right although children share their parent's text.
fn replace(slot: &mut Option<Rc<Text>>, text: &Text, text_bytes: &mut usize) {
    if slot.as_deref() != Some(text) {
        *text_bytes += text.as_bytes().len();
        let freed = slot.replace(Rc::new(text.clone())).and_then(Rc::into_inner);
        *text_bytes -= freed.map_or(0, |text| text.as_bytes().len());
    }
}
