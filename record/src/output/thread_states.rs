//! Remembers what the trace has said about each live thread, so that a new segment can repeat it.

use offtrace_format::{
    Cpu, Event, EventKind, Holder, LastSeen, Loss, MarksLost, Nanos, Object, Pid, Present, Ring,
    Sample, StackId, State, Text, Tid,
};
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
struct Process {
    parent: Option<Pid>,
    title: Option<Text>,
    cgroup: Option<Text>,
    thread_count: usize,
}

#[derive(Default)]
pub struct ThreadStates {
    threads: FxHashMap<Tid, Present>,
    processes: FxHashMap<Pid, Process>,
    /// For each open wait, the last holder of its lock, and whether that was recorded.
    holders: FxHashMap<Tid, (Holder, bool)>,
    lost_until: FxHashMap<Cpu, Nanos>,
    /// The latest of those.
    any_lost_until: Nanos,
    marks_lost_until: Nanos,
}

impl ThreadStates {
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        let Event { time, cpu, tid, .. } = *event;
        // While one CPU's records are missing, only a thread that runs on another is accounted for.
        let unless_lost = |last| if time < self.any_lost_until { LastSeen::Lost } else { last };
        match &event.kind {
            EventKind::SwitchIn => self.switch(tid, LastSeen::SwitchIn(cpu)),
            EventKind::SwitchOut(out) => {
                self.switch(tid, unless_lost(LastSeen::SwitchOut(time, *out)))
            }
            EventKind::Wakeup(wakeup) => self.update(tid, |thread| {
                if !matches!(thread.last, LastSeen::SwitchIn(_) | LastSeen::Lost) {
                    thread.wakeup.get_or_insert((time, *wakeup));
                }
            }),
            EventKind::Probe(probe) if probe.since >= self.any_lost_until => {
                self.update(tid, |thread| {
                    // While attaching, a fork can be seen before switches are.
                    if thread.last == LastSeen::Forked && probe.sample.state != State::RUNNABLE {
                        thread.last = LastSeen::Nothing;
                    }
                    thread.probe = Some(probe.sample);
                });
            }
            EventKind::Present(present) => {
                let process = Process { parent: present.parent, ..Process::default() };
                self.add(
                    tid,
                    Present { last: unless_lost(present.last), ..*present.clone() },
                    process,
                );
            }
            EventKind::Fork(fork) => {
                let creator = self.processes.get(&fork.parent_pid).cloned().unwrap_or_default();
                let parent = (fork.parent_pid.0 != 0).then_some(fork.parent_pid);
                let thread = fresh(fork.pid, time, &fork.comm, unless_lost(LastSeen::Forked));
                self.add(tid, thread, Process { parent, thread_count: 0, ..creator });
            }
            EventKind::Exec(exec) => {
                if exec.former_tid != tid {
                    let thread = fresh(Pid(tid.0), time, &exec.comm, LastSeen::SwitchIn(cpu));
                    self.add(tid, thread, Process::default());
                    self.remove(exec.former_tid);
                }
                self.switch(tid, LastSeen::SwitchIn(cpu));
                self.update(tid, |thread| thread.comm = exec.comm.clone());
                self.update_process(tid, |process| process.title = None);
            }
            EventKind::Holder(holder) if time >= self.any_lost_until => {
                self.holders
                    .insert(tid, ((**holder).clone(), self.threads.contains_key(&holder.tid)));
            }
            EventKind::MarksLost(lost) => {
                self.marks_lost_until = self.marks_lost_until.max(lost.until)
            }
            EventKind::Exit => self.remove(tid),
            EventKind::Comm(comm) => self.update(tid, |thread| thread.comm = comm.clone()),
            EventKind::Title(text) => self.update_process(tid, |of| of.title = Some(text.clone())),
            EventKind::Cgroup(text) => {
                self.update_process(tid, |of| of.cgroup = Some(text.clone()))
            }
            EventKind::Loss(Loss { ring: Ring::Timeline, until, .. }) if *until > time => {
                self.lose(cpu, *until);
            }
            _ => {}
        }
    }

    /// The events that open a segment at `time`. `carry_over` gives a stack its new id.
    pub fn restate(
        &mut self,
        time: Nanos,
        mut carry_over: impl FnMut(StackId) -> StackId,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        let mut push = |cpu, tid, kind| events.push(Event { time, cpu, tid, kind });

        let mut threads: Vec<_> = self.threads.iter_mut().collect();
        threads.sort_unstable_by_key(|(tid, _)| **tid);
        for (&tid, thread) in threads {
            let sample: Option<&mut Sample> = match &mut thread.last {
                LastSeen::SwitchOut(_, out) => out.sample.as_mut(),
                _ => None,
            };
            let sampled =
                sample.into_iter().chain(&mut thread.probe).map(|sample| &mut sample.stack);
            for stack in sampled.chain(thread.wakeup.as_mut().map(|(_, wakeup)| &mut wakeup.stack))
            {
                *stack = stack.map(&mut carry_over);
            }
            push(Cpu(0), tid, EventKind::Present(thread.clone().into()));
        }
        for (pid, process) in &self.processes {
            let title = process.title.clone().map(EventKind::Title);
            let cgroup = process.cgroup.clone().map(EventKind::Cgroup);
            title.into_iter().chain(cgroup).for_each(|kind| push(Cpu(0), pid.leader(), kind));
        }
        for (&tid, holder) in self.living_holders() {
            push(Cpu(0), tid, EventKind::Holder(holder.clone().into()));
        }
        for (&cpu, &until) in self.lost_until.iter().filter(|(_, until)| **until > time) {
            push(cpu, Tid(0), EventKind::Loss(Loss { ring: Ring::Timeline, until, count: 0 }));
        }
        if self.marks_lost_until > time {
            let lost = MarksLost { until: self.marks_lost_until, count: 0 };
            push(Cpu(0), Tid(0), EventKind::MarksLost(lost));
        }
        events
    }

    /// What happened before `start` is known, but was not recorded.
    pub fn begin_recording(&mut self, start: Nanos) {
        self.threads.values_mut().for_each(|thread| thread.first_seen = start);
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    /// Those that hold the locks of the open waits.
    pub fn holders(&self) -> impl Iterator<Item = Tid> {
        self.living_holders().map(|(_, holder)| holder.tid)
    }

    fn living_holders(&self) -> impl Iterator<Item = (&Tid, &Holder)> {
        self.holders.iter().filter_map(|(waiter, (holder, was_recorded))| {
            (!was_recorded || self.threads.contains_key(&holder.tid)).then_some((waiter, holder))
        })
    }

    /// What threads are blocked on.
    pub fn awaited_objects(&self) -> impl Iterator<Item = (Pid, Tid, Object)> {
        self.threads.iter().filter_map(|(&tid, thread)| {
            let sampled =
                if let LastSeen::SwitchOut(_, out) = thread.last { out.sample } else { None };
            let object =
                sampled.into_iter().chain(thread.probe).find_map(|sample| sample.object)?;
            Some((thread.pid, tid, object))
        })
    }

    /// `process` is used if the thread is the first of its process.
    fn add(&mut self, tid: Tid, thread: Present, process: Process) {
        let process = self.processes.entry(thread.pid).or_insert(process);
        process.thread_count += 1;
        let parent = process.parent;
        self.remove(tid);
        self.threads.insert(tid, Present { parent, ..thread });
    }

    fn remove(&mut self, tid: Tid) {
        self.holders.remove(&tid);
        let Some(thread) = self.threads.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&thread.pid) else { return };
        process.thread_count -= 1;
        if process.thread_count == 0 {
            self.processes.remove(&thread.pid);
        }
    }

    fn lose(&mut self, cpu: Cpu, until: Nanos) {
        self.holders.clear();
        self.lost_until.insert(cpu, until);
        self.any_lost_until = self.any_lost_until.max(until);
        for thread in self.threads.values_mut() {
            if !matches!(thread.last, LastSeen::SwitchIn(on) if on != cpu) {
                (thread.last, thread.wakeup, thread.probe) = (LastSeen::Lost, None, None);
            }
        }
    }

    fn switch(&mut self, tid: Tid, last: LastSeen) {
        if !self.holders.is_empty() {
            self.holders.remove(&tid);
        }
        self.update(tid, |thread| (thread.last, thread.wakeup, thread.probe) = (last, None, None));
    }

    fn update(&mut self, tid: Tid, change: impl FnOnce(&mut Present)) {
        self.threads.get_mut(&tid).map(change);
    }

    fn update_process(&mut self, leader: Tid, change: impl FnOnce(&mut Process)) {
        self.processes.get_mut(&Pid(leader.0)).map(change);
    }
}

fn fresh(pid: Pid, first_seen: Nanos, comm: &Text, last: LastSeen) -> Present {
    Present { pid, parent: None, first_seen, comm: comm.clone(), last, wakeup: None, probe: None }
}
