//! Switches and wake-ups as ftrace writes them. Perfetto builds its CPU tracks, thread states and
//! wake-up graph from nothing else. It sorts them by time itself.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use offtrace_format::{Cpu, Nanos, State};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::occupants::{self, Occupant};
use crate::base::error::Error;
use crate::base::ids::{OutsiderIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::common::analysis::Analysis;
use crate::ingest::slice::{Actor, Cause, Run, Slice, Wait};
use crate::model::catalog::Recording;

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
    occupant: Occupant,
    state: Option<i64>,
    next: Option<Occupant>,
}

struct Scheduler<'a> {
    analysis: &'a Analysis<'a>,
    recording: &'a Recording,
    /// What stands for the time between the runs that are known.
    gap: Occupant,
    /// The segment's runs of threads that are not exported, for each CPU in time order.
    others: FxHashMap<Cpu, VecDeque<(Interval, Occupant)>>,
    departures: BTreeMap<(Cpu, Nanos), Departure>,
    of_threads: FxHashMap<ThreadIx, (Cpu, Nanos)>,
    busy_until: FxHashMap<Cpu, Nanos>,
    named: FxHashSet<OutsiderIx>,
    out: &'a mut dyn Write,
}

/// For one recording. A thread's states have no holes, so the filters on waits do not apply.
pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    let Some(recording) = analysis.catalog.recordings.values().next() else { return Ok(()) };
    let (others, departures, of_threads, busy_until, named) = Default::default();
    let gap = occupants::gap(analysis.catalog, recording);
    let mut scheduler = Scheduler {
        analysis,
        recording,
        gap,
        others,
        departures,
        of_threads,
        busy_until,
        named,
        out,
    };
    analysis.model.scan_forward(|segment| {
        scheduler.others = occupants::others(analysis, segment);
        analysis.selection.unfiltered_slices(segment).try_for_each(|slice| match slice {
            Slice::Run(run) => scheduler.run(run),
            Slice::Wait(wait) => scheduler.wait(&wait),
            Slice::Unknown(lost, _) => scheduler.depart(lost.thread, PARKED).map(drop),
        })?;
        let mut cpus = Vec::from_iter(scheduler.others.keys().copied());
        cpus.sort_unstable();
        Ok(cpus.into_iter().try_for_each(|cpu| scheduler.run_others(cpu, Nanos::MAX))?)
    })?;
    for (at, Departure { occupant, state, next }) in std::mem::take(&mut scheduler.departures) {
        scheduler.switch(at, occupant, state.unwrap_or(RUNNABLE), next.unwrap_or(gap))?;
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
        let Some(cpu) = cpu else { return Ok(()) };
        self.run_others(cpu, time.start)?;
        if !self.occupy(cpu, time, Occupant::Thread(thread))? {
            return Ok(());
        }
        self.of_threads.insert(thread, (cpu, time.end));
        let catalog = self.analysis.catalog;
        let is_last = time.end == catalog.threads[thread].observed.end;
        if is_last && time.end < self.recording.analyzed().end {
            self.depart(thread, DEAD)?;
            // Otherwise the next owner of its tid would be the same thread.
            let freed = Some(self.task(Occupant::Thread(thread), cpu));
            self.put((cpu, time.end + Nanos(1)), Event { freed, ..Event::default() })?;
        }
        Ok(())
    }

    /// Writes what is known of other threads on a CPU, up to a time.
    fn run_others(&mut self, cpu: Cpu, until: Nanos) -> io::Result<()> {
        while let Some(runs) = self.others.get_mut(&cpu)
            && runs.front().is_some_and(|(time, _)| time.start < until)
            && let Some((time, occupant)) = runs.pop_front()
        {
            self.occupy(cpu, Interval { end: time.end.min(until), ..time }, occupant)?;
        }
        Ok(())
    }

    /// Returns whether any of the time was still free.
    fn occupy(&mut self, cpu: Cpu, time: Interval, occupant: Occupant) -> io::Result<bool> {
        let (gap, busy_until) = (self.gap, self.busy_until.get(&cpu).copied());
        let free_since = busy_until.unwrap_or(self.recording.analyzed().start);
        let start = time.start.max(free_since);
        if start >= time.end {
            return Ok(false);
        }
        let next = if start == free_since { occupant } else { gap };
        match busy_until {
            Some(end) => self.complete((cpu, end), |last| last.next = Some(next))?,
            None => self.switch((cpu, free_since), Occupant::Idle, RUNNABLE, next)?,
        }
        if start > free_since {
            let state = if gap == Occupant::Idle { RUNNABLE } else { PARKED };
            self.switch((cpu, start), gap, state, occupant)?;
        }
        // What the others do next is not exported.
        let state = (!matches!(occupant, Occupant::Thread(_))).then_some(PARKED);
        self.departures.insert((cpu, time.end), Departure { occupant, state, next: None });
        self.busy_until.insert(cpu, time.end);
        Ok(true)
    }

    fn wait(&mut self, wait: &Wait) -> io::Result<()> {
        let (catalog, (bits, state)) = (self.analysis.catalog, codes(wait));
        let cpu = wait.cpu.map_or(Cpu(0), Cpu::from);
        let Task { comm, tid } = self.task(Occupant::Thread(wait.thread), cpu);
        let creator = catalog.threads[wait.thread].creator.filter(|_| !wait.is_cut_at_start);
        let waker = match self.depart(wait.thread, bits)? {
            false if wait.cause == Cause::Queued && creator.is_some() => creator.map(Actor::Thread),
            has_switched => {
                if !has_switched {
                    let timestamp = Some(self.recording.since_start(wait.start).0);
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
            self.put((cpu, wait.ready), Event { tid, rename, ..Event::default() })?;
        }
        let flags = match waker {
            Actor::Timer | Actor::HardInterrupt => IN_HARD_INTERRUPT,
            Actor::SoftInterrupt => IN_SOFT_INTERRUPT,
            _ => 0,
        };
        let waking = Some(self.task(Occupant::Thread(wait.thread), cpu));
        self.put((cpu, wait.ready), Event { tid, flags, waking, ..Event::default() })
    }

    /// Returns whether a run of the thread came before.
    fn depart(&mut self, thread: ThreadIx, state: i64) -> io::Result<bool> {
        let Some(at) = self.of_threads.remove(&thread) else { return Ok(false) };
        self.complete(at, |departure| departure.state = Some(state)).map(|()| true)
    }

    fn complete(&mut self, at: (Cpu, Nanos), learn: impl FnOnce(&mut Departure)) -> io::Result<()> {
        let Some(departure) = self.departures.get_mut(&at) else { return Ok(()) };
        learn(departure);
        let Departure { occupant, state: Some(state), next: Some(next) } = *departure else {
            return Ok(());
        };
        self.departures.remove(&at);
        self.switch(at, occupant, state, next)
    }

    fn switch(
        &mut self,
        at: (Cpu, Nanos),
        prev: Occupant,
        prev_state: i64,
        next: Occupant,
    ) -> io::Result<()> {
        if [prev, next] == [Occupant::Idle; 2] {
            return Ok(());
        }
        let [from, to] = [prev, next].map(|occupant| self.task(occupant, at.0));
        let switch = Switch {
            prev_comm: from.comm,
            prev_tid: from.tid,
            prev_priority: DEFAULT_PRIORITY,
            prev_state,
            next_comm: to.comm,
            next_tid: to.tid,
            next_priority: DEFAULT_PRIORITY,
        };
        self.put(at, Event { tid: from.tid, switch: Some(switch), ..Event::default() })
    }

    fn task(&self, occupant: Occupant, cpu: Cpu) -> Task {
        let (comm, tid) = occupant.name_and_tid(self.analysis.catalog, cpu);
        Task { comm, tid }
    }

    fn put(&mut self, (cpu, time): (Cpu, Nanos), event: Event) -> io::Result<()> {
        let timestamp = self.recording.since_start(time).0;
        let bundle = Bundle { cpu: cpu.0, event: Some(Event { timestamp, ..event }) };
        self.write(Packet { bundle: Some(bundle), ..Packet::default() })
    }

    fn write(&mut self, packet: Packet) -> io::Result<()> {
        let packet = Some(Packet { sequence: 2, ..packet });
        self.out.write_all(&Trace { packet }.encode_to_vec())
    }
}
