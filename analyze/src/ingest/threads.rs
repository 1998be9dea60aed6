//! The threads that are alive, each with its state machine.

use offtrace_format::{Cpu, Exec, Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::machine::{Machine, Phase, Step};
use super::output::{Arrival, Change, Ingested, Introduction, Prologue};
use super::slice::Actor;
use crate::base::ids::{List, OutsiderIx, Position, ThreadIx};

struct TrackedThread {
    machine: Machine,
    first_seen: Nanos,
    /// Where its steps go, until one makes its past irrelevant.
    prologue: Option<u32>,
    /// It is listed in `at_risk`.
    is_at_risk: bool,
}

const CACHE_SLOTS: usize = 1024;

pub struct ThreadTracker {
    /// By their numbers within the segment.
    threads: List<ThreadIx, TrackedThread>,
    live: FxHashMap<Tid, ThreadIx>,
    /// A part of `live`, by the low bits of the tid. Nearly every event needs a look-up.
    cache: [Option<(Tid, ThreadIx)>; CACHE_SLOTS],
    /// The threads that a loss would affect. Repeated losses thus skip the sleeping crowd.
    at_risk: Vec<ThreadIx>,
}

impl Default for ThreadTracker {
    fn default() -> Self {
        let (threads, live, at_risk) = Default::default();
        Self { threads, live, cache: [None; CACHE_SLOTS], at_risk }
    }
}

impl ThreadTracker {
    #[inline(always)]
    pub fn thread(&mut self, tid: Tid) -> Option<ThreadIx> {
        let slot = &mut self.cache[tid.0 as usize % CACHE_SLOTS];
        if slot.is_none_or(|(cached, _)| cached != tid) {
            *slot = Some((tid, *self.live.get(&tid)?));
        }
        slot.map(|(_, thread)| thread)
    }

    pub fn first_seen(&self, tid: Tid) -> Option<Nanos> {
        self.live.get(&tid).map(|&thread| self.threads[thread].first_seen)
    }

    #[inline(always)]
    pub fn actor(&mut self, tid: Tid, out: &mut Ingested) -> Actor {
        self.thread(tid).map_or_else(|| other(tid, out), Actor::Thread)
    }

    /// Inlined with all that it calls, it shrinks to the one kind of step that each caller has.
    #[inline(always)]
    pub fn step(&mut self, tid: Tid, time: Nanos, step: Step, out: &mut Ingested) {
        let Some(thread) = self.thread(tid) else {
            return out.counts.note("events_without_thread", 1);
        };
        let live = &mut self.threads[thread];
        live.step(time, step, out);
        if !live.is_at_risk {
            live.is_at_risk = true;
            self.at_risk.push(thread);
        }
    }

    pub fn add(&mut self, arrival: Arrival, phase: Phase, is_waiting: bool, out: &mut Ingested) {
        let Arrival { time, tid, first_seen, how, .. } = arrival;
        self.end_unseen(tid, time, out);
        let thread = ThreadIx::new(out.thread_count);
        out.thread_count += 1;
        out.add_change(Change::Arrived(arrival));
        out.seams.others.remove(&tid);
        let prologues = &mut out.seams.prologues;
        let prologue = (how == Introduction::Restated).then(|| {
            prologues.push(Prologue {
                thread,
                phase,
                awaits_late_waker: is_waiting,
                steps: Vec::new(),
            });
            prologues.len() as u32 - 1
        });
        let machine = Machine::new(thread, time, phase);
        self.threads.push(TrackedThread { machine, first_seen, prologue, is_at_risk: true });
        self.live.insert(tid, thread);
        self.at_risk.push(thread);
    }

    pub fn exec(&mut self, tid: Tid, exec: &Exec, time: Nanos, cpu: Cpu, out: &mut Ingested) {
        let pid = Pid(tid.0);
        if exec.former_tid != tid {
            let (comm, how) = (exec.comm.clone(), Introduction::Found);
            let creator = self.thread(exec.former_tid);
            let heir =
                Arrival { time, pid, tid, parent: None, creator, first_seen: time, comm, how };
            self.add(heir, Phase::Running { cpu, wake: None }, false, out);
            // It has been running under the leader's tid, so its own last wait never ended.
            self.end_unseen(exec.former_tid, time, out);
        }
        self.step(tid, time, Step::SeenRunning(cpu), out);
        self.rename(tid, &exec.comm, out);
        out.add_change(Change::Exec(pid));
    }

    pub fn exit(&mut self, tid: Tid, time: Nanos, out: &mut Ingested) {
        self.step(tid, time, Step::Exit, out);
        if let Some(thread) = self.live.remove(&tid) {
            self.cache[tid.0 as usize % CACHE_SLOTS] = None;
            // It can still wake others on its way out.
            out.seams.others.insert(tid, Actor::Thread(thread));
            out.add_change(Change::Exited(thread, time));
        }
    }

    pub fn rename(&mut self, tid: Tid, comm: &Text, out: &mut Ingested) {
        if let Some(thread) = self.thread(tid) {
            out.add_change(Change::Renamed(thread, comm.clone()));
        }
    }

    /// Any thread may have run on `cpu` unseen, except one that is running on another.
    pub fn lose(&mut self, cpu: Cpu, time: Nanos, out: &mut Ingested) {
        self.at_risk.retain(|&thread| {
            let live = &mut self.threads[thread];
            live.is_at_risk = live.machine.cpu().is_some_and(|running_on| running_on != cpu);
            if !live.is_at_risk && (live.prologue.is_some() || !live.machine.is_unknown()) {
                live.step(time, Step::Edge, out);
            }
            live.is_at_risk
        });
    }

    pub fn finish(self, out: &mut Ingested) {
        let survivor = |(&tid, &thread)| {
            let live: &TrackedThread = &self.threads[thread];
            (tid, thread, live.prologue.is_none().then(|| live.machine.clone()))
        };
        out.seams.survivors = self.live.iter().map(survivor).collect();
    }

    /// The tid has passed on, so its last owner has ended by now.
    fn end_unseen(&mut self, tid: Tid, time: Nanos, out: &mut Ingested) {
        if self.live.contains_key(&tid) {
            self.exit(tid, time, out);
        }
    }
}

impl TrackedThread {
    #[inline(always)]
    fn step(&mut self, time: Nanos, step: Step, out: &mut Ingested) {
        if let Some(prologue) = self.prologue {
            self.defer(time, step, &mut out.seams.prologues[prologue as usize].steps);
        } else if let Some(slice) = self.machine.step(time, step) {
            out.add_slice(slice);
        }
    }

    #[cold]
    #[inline(never)]
    fn defer(&mut self, time: Nanos, step: Step, steps: &mut Vec<(Nanos, Step)>) {
        // A thread that keeps its CPU for the whole segment is sampled all the while.
        if !matches!((steps.last(), step), (Some((_, Step::SeenRunning(_))), Step::SeenRunning(_)))
        {
            steps.push((time, step));
        }
        self.machine.step(time, step);
        self.prologue.take_if(|_| step.forgets_the_past());
    }
}

#[inline(never)]
fn other(tid: Tid, out: &mut Ingested) -> Actor {
    out.seams.others.get(&tid).copied().unwrap_or_else(|| add_outsider(tid, None, out))
}

pub fn add_outsider(tid: Tid, comm: Option<Text>, out: &mut Ingested) -> Actor {
    let actor = Actor::Outsider(OutsiderIx::new(out.outsiders.len()));
    out.text_bytes += comm.as_ref().map_or(0, |comm| comm.as_bytes().len());
    out.outsiders.push((tid, comm));
    out.seams.others.insert(tid, actor);
    actor
}
