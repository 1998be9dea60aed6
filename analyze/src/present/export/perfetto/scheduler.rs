//! Switches and wake-ups as ftrace writes them. Perfetto builds its CPU tracks, thread states and
//! wake-up graph from nothing else. It sorts them by time itself.

use std::collections::BTreeMap;
use std::io::{self, Write};

use offtrace_format::{Cpu, Nanos, State};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::error::Error;
use crate::base::ids::{OutsiderIx, ThreadIx};
use crate::compute::analysis::Analysis;
use crate::ingest::slice::{Actor, Cause, Run, Slice, Wait};

/// Of a trace that names no kernel, Perfetto takes the states to be those of Linux 4.4.
const RUNNABLE: i64 = 0;
const PREEMPTED: i64 = 2048;
const DEAD: i64 = 64;
/// No state says that time is lost, and no thread of a program is ever parked.
const PARKED: i64 = 512;
const IN_HARD_INTERRUPT: u32 = 0x08;
const IN_SOFT_INTERRUPT: u32 = 0x10;
const DEFAULT_PRIORITY: i32 = 120;

#[derive(Message)]
struct Trace {
    #[prost(message, optional, tag = "1")]
    packet: Option<Packet>,
}

#[derive(Clone, Message)]
struct Packet {
    #[prost(message, optional, tag = "1")]
    bundle: Option<Bundle>,
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "117")]
    task_state: Option<TaskState>,
}

#[derive(Clone, Message)]
struct Bundle {
    #[prost(uint32, required, tag = "1")]
    cpu: u32,
    #[prost(message, optional, tag = "2")]
    event: Option<Event>,
}

#[derive(Clone, Message)]
struct Event {
    #[prost(uint64, required, tag = "1")]
    timestamp: u64,
    #[prost(uint32, required, tag = "2")]
    tid: u32,
    #[prost(message, optional, tag = "4")]
    switch: Option<Switch>,
    #[prost(uint32, tag = "5")]
    flags: u32,
    #[prost(message, optional, tag = "20")]
    waking: Option<Task>,
    #[prost(message, optional, tag = "236")]
    rename: Option<Rename>,
    #[prost(message, optional, tag = "240")]
    freed: Option<Task>,
}

#[derive(Clone, Message)]
struct Switch {
    #[prost(string, tag = "1")]
    prev_comm: String,
    #[prost(uint32, required, tag = "2")]
    prev_tid: u32,
    #[prost(int32, tag = "3")]
    prev_priority: i32,
    #[prost(int64, required, tag = "4")]
    prev_state: i64,
    #[prost(string, tag = "5")]
    next_comm: String,
    #[prost(uint32, required, tag = "6")]
    next_tid: u32,
    #[prost(int32, tag = "7")]
    next_priority: i32,
}

#[derive(Clone, Message)]
struct Task {
    #[prost(string, tag = "1")]
    comm: String,
    #[prost(uint32, tag = "2")]
    tid: u32,
}

#[derive(Clone, Message)]
struct Rename {
    #[prost(uint32, tag = "1")]
    tid: u32,
    #[prost(string, tag = "3")]
    comm: String,
}

/// A state that no switch began. Perfetto reads it from version 51 on.
#[derive(Clone, Message)]
struct TaskState {
    #[prost(string, tag = "2")]
    comm: String,
    #[prost(uint32, tag = "3")]
    tid: u32,
    #[prost(int32, tag = "4")]
    state: i32,
}

/// The end of a run. It is one event with the start of the next, so it waits for both sides.
struct Departure {
    thread: ThreadIx,
    state: Option<i64>,
    /// `Some(None)` is that no selected thread follows at once.
    next: Option<Option<ThreadIx>>,
}

struct Scheduler<'a> {
    analysis: &'a Analysis<'a>,
    departures: BTreeMap<(Cpu, Nanos), Departure>,
    of_threads: FxHashMap<ThreadIx, (Cpu, Nanos)>,
    busy_until: FxHashMap<Cpu, Nanos>,
    named: FxHashSet<OutsiderIx>,
    out: &'a mut dyn Write,
}

/// For one recording. A thread's states have no holes, so the filters on waits do not apply.
pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    let (departures, of_threads, busy_until, named) = Default::default();
    let mut scheduler = Scheduler { analysis, departures, of_threads, busy_until, named, out };
    analysis.model.scan_forward(|segment| {
        Ok(analysis.selection.unfiltered_slices(segment).try_for_each(|slice| match slice {
            Slice::Run(run) => scheduler.run(run),
            Slice::Wait(wait) => scheduler.wait(&wait),
            Slice::Unknown(lost, _) => scheduler.depart(lost.thread, PARKED).map(drop),
        })?)
    })?;
    for (at, Departure { thread, state, next }) in std::mem::take(&mut scheduler.departures) {
        scheduler.switch(at, Some((thread, state.unwrap_or(RUNNABLE))), next.flatten())?;
    }
    Ok(())
}

/// As a switch tells it, and as a [`TaskState`].
fn codes(wait: &Wait) -> (i64, i32) {
    match wait.state {
        _ if wait.cause == Cause::Preempted => (PREEMPTED, 2),
        _ if wait.start == wait.ready => (RUNNABLE, 2),
        State::UNINTERRUPTIBLE => (2, 5),
        State(b'I') => (2 | 1024, 4),
        State(b'T') => (4, 6),
        State(b't') => (8, 6),
        _ => (1, 4),
    }
}

impl Scheduler<'_> {
    fn run(&mut self, Run { thread, time, cpu }: Run) -> io::Result<()> {
        self.depart(thread, RUNNABLE)?;
        let busy_until = cpu.and_then(|cpu| self.busy_until.get(&cpu).copied());
        let start = time.start.max(busy_until.unwrap_or_default());
        let Some(cpu) = cpu.filter(|_| start < time.end) else { return Ok(()) };
        let follows = busy_until == Some(start);
        if let Some(end) = busy_until {
            self.complete((cpu, end), |last| last.next = Some(follows.then_some(thread)))?;
        }
        if !follows {
            self.switch((cpu, start), None, Some(thread))?;
        }
        self.departures.insert((cpu, time.end), Departure { thread, state: None, next: None });
        self.busy_until.insert(cpu, time.end);
        self.of_threads.insert(thread, (cpu, time.end));
        let catalog = self.analysis.catalog;
        let is_last = time.end == catalog.threads[thread].observed.end;
        if is_last && time.end < catalog.recording_of(thread).analyzed().end {
            self.depart(thread, DEAD)?;
            // Otherwise the next owner of its tid would be the same thread.
            let freed = Some(self.task(Some(thread)));
            self.put(thread, (cpu, time.end + Nanos(1)), Event { freed, ..Event::default() })?;
        }
        Ok(())
    }

    fn wait(&mut self, wait: &Wait) -> io::Result<()> {
        let (catalog, (bits, state)) = (self.analysis.catalog, codes(wait));
        let (Task { comm, tid }, cpu) =
            (self.task(Some(wait.thread)), wait.cpu.map_or(Cpu(0), Cpu::from));
        let creator = catalog.threads[wait.thread].creator.filter(|_| !wait.is_cut_at_start);
        let waker = match self.depart(wait.thread, bits)? {
            false if wait.cause == Cause::Queued && creator.is_some() => creator.map(Actor::Thread),
            has_switched => {
                if !has_switched {
                    let timestamp =
                        Some(catalog.recording_of(wait.thread).since_start(wait.start).0);
                    let task_state = Some(TaskState { comm, tid, state });
                    self.write(Packet { timestamp, task_state, ..Packet::default() })?;
                }
                let was_woken = wait.start < wait.ready && wait.ready < wait.end;
                was_woken.then(|| wait.actor.unwrap_or(Actor::Invisible))
            }
        };
        let Some(waker) = waker else { return Ok(()) };
        let tid = catalog.tid_of(waker).map_or(0, |tid| tid.0);
        if let Actor::Outsider(at) = waker
            && self.named.insert(at)
        {
            let rename = Some(Rename { tid, comm: catalog.outsider(at).comm.to_string() });
            self.put(wait.thread, (cpu, wait.ready), Event { tid, rename, ..Event::default() })?;
        }
        let flags = match waker {
            Actor::Timer | Actor::HardInterrupt => IN_HARD_INTERRUPT,
            Actor::SoftInterrupt => IN_SOFT_INTERRUPT,
            _ => 0,
        };
        let waking = Some(self.task(Some(wait.thread)));
        self.put(wait.thread, (cpu, wait.ready), Event { tid, flags, waking, ..Event::default() })
    }

    /// Returns whether a run of the thread came before.
    fn depart(&mut self, thread: ThreadIx, state: i64) -> io::Result<bool> {
        let Some(at) = self.of_threads.remove(&thread) else { return Ok(false) };
        self.complete(at, |departure| departure.state = Some(state)).map(|()| true)
    }

    fn complete(&mut self, at: (Cpu, Nanos), learn: impl FnOnce(&mut Departure)) -> io::Result<()> {
        let Some(departure) = self.departures.get_mut(&at) else { return Ok(()) };
        learn(departure);
        let Departure { thread, state: Some(state), next: Some(next) } = *departure else {
            return Ok(());
        };
        self.departures.remove(&at);
        self.switch(at, Some((thread, state)), next)
    }

    /// What was not recorded is taken for the idle task.
    fn switch(
        &mut self,
        at: (Cpu, Nanos),
        prev: Option<(ThreadIx, i64)>,
        next: Option<ThreadIx>,
    ) -> io::Result<()> {
        let (prev, state) = prev.unzip();
        let ([from, to], Some(thread)) = ([prev, next].map(|it| self.task(it)), prev.or(next))
        else {
            return Ok(());
        };
        let switch = Switch {
            prev_comm: from.comm,
            prev_tid: from.tid,
            prev_priority: DEFAULT_PRIORITY,
            prev_state: state.unwrap_or(RUNNABLE),
            next_comm: to.comm,
            next_tid: to.tid,
            next_priority: DEFAULT_PRIORITY,
        };
        self.put(thread, at, Event { tid: from.tid, switch: Some(switch), ..Event::default() })
    }

    fn task(&self, thread: Option<ThreadIx>) -> Task {
        match thread.map(|at| &self.analysis.catalog.threads[at]) {
            Some(thread) => Task { comm: thread.comm.to_string(), tid: thread.tid.0 },
            None => Task { comm: "swapper".into(), tid: 0 },
        }
    }

    /// The time is on the clock of that thread's recording.
    fn put(&mut self, thread: ThreadIx, (cpu, time): (Cpu, Nanos), event: Event) -> io::Result<()> {
        let timestamp = self.analysis.catalog.recording_of(thread).since_start(time).0;
        let bundle = Bundle { cpu: cpu.0, event: Some(Event { timestamp, ..event }) };
        self.write(Packet { bundle: Some(bundle), ..Packet::default() })
    }

    fn write(&mut self, packet: Packet) -> io::Result<()> {
        let packet = Some(Packet { sequence: 2, ..packet });
        self.out.write_all(&Trace { packet }.encode_to_vec())
    }
}
