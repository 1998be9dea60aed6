//! What each thread did, in a form that can be played again. All times here are recorded ones.

use offtrace_format::Nanos;

use super::cpus::CpuUse;
use super::doubt::{Doubt, Doubts};
use crate::base::error::Error;
use crate::base::ids::{List, ProcessIx, SignatureIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::limits;
use crate::compute::causes::context::{Context, Traits};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::selection::{Passed, Selection};
use crate::ingest::slice::{Actor, Cause, Wait, WaitKind};
use crate::model::catalog::{Catalog, Thread};
use crate::model::totals::Sum;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// A wake-up this close to its waker's end is the news of that end.
const MAX_PARTING: Nanos = Nanos::from_millis(1);

const MAX_NESTED_SPEEDUPS: usize = 4;

/// What ends the blocked part of a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Something outside the recording, which takes as long as it did.
    Outside,
    Timeout,
    /// That thread does, when it gets as far as it was then.
    Thread(ThreadIx),
    /// A timeout, unless the thread that ends the pause at this position gets there first.
    Retry(u32),
}

/// A wait, or unknown time.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub start: Nanos,
    pub ready: Nanos,
    pub end: Nanos,
    pub ending: Ending,
    /// Its place among the [`Kind`]s.
    pub kind: u32,
    /// Its blocked and its runnable part are among those to be removed.
    pub is_shortened: [bool; 2],
    /// It ends at its recorded time, however early it begins.
    pub is_on_the_clock: bool,
    /// The same under [`Doubt::Pacing`].
    pub may_be_on_the_clock: bool,
    /// The thread may not have needed what it waited for until much later.
    pub is_doubtful: bool,
    /// The share of its runnable part in which recorded threads had every CPU, out of 255.
    pub crowding: u8,
}

impl Pause {
    #[inline]
    pub fn blocked(&self) -> Nanos {
        self.ready - self.start
    }

    #[inline]
    pub fn runnable(&self) -> Nanos {
        self.end - self.ready
    }
}

#[derive(Clone, Copy, Default)]
pub struct Kind {
    /// `None` is unknown time.
    pub wait: Option<WaitKind>,
    pub traits: Option<Traits>,
    removed: Passed,
}

/// A point that a thread has to get to.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub thread: ThreadIx,
    pub at: Nanos,
}

/// In which replays a hold applies.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Certain,
    Unless(Doubt),
    If(Doubt),
}

impl Need {
    #[inline]
    pub fn applies(self, doubts: Doubts) -> bool {
        match self {
            Self::Certain => true,
            Self::Unless(doubt) => !doubts.has(doubt),
            Self::If(doubt) => doubts.has(doubt),
        }
    }
}

/// Under a doubt, the runs and waits that begin in this time take `factor` times as long.
#[derive(Clone, Copy, Debug)]
pub struct Speedup {
    pub time: Interval,
    pub factor: f64,
    pub doubt: Doubt,
}

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// The thread goes on only when another has come that far, as it had in the recording.
    Hold { thread: ThreadIx, until: Nanos, need: Need },
    /// Notes the time under this number.
    Stopwatch(u32),
}

#[derive(Default)]
pub struct Script {
    pub life: Interval,
    /// The thread that forked it during the recording.
    pub creator: Option<ThreadIx>,
    /// Both are in time order. Between them, the thread runs.
    pub pauses: Vec<Pause>,
    pub stops: Vec<(Nanos, Stop)>,
    pub has_spans: bool,
    /// For a thread of a step that is shortened: what is left of its time, from 0 to 1.
    pub step_remainder: Option<f64>,
    /// In the order of their starts.
    pub speedups: Vec<Speedup>,
    /// How much of other threads' work it gets under [`Doubt::SharedJobs`].
    pub work_taken_over: Nanos,
}

impl Script {
    pub fn is_parting(&self, wake: Nanos) -> bool {
        self.life.end - wake <= MAX_PARTING
    }

    pub fn add_speedup(&mut self, speedup: Speedup) {
        let position = self.speedups.partition_point(|it| it.time.start <= speedup.time.start);
        self.speedups.insert(position, speedup);
    }

    /// By how much the time of what begins at `position` is multiplied.
    #[inline]
    pub fn time_factor(&self, position: Nanos, doubts: Doubts) -> f64 {
        let begun = &self.speedups[..self.speedups.partition_point(|it| it.time.start <= position)];
        let applying = begun.iter().rev().take(MAX_NESTED_SPEEDUPS);
        let applying = applying.filter(|it| position < it.time.end && doubts.has(it.doubt));
        applying.map(|speedup| speedup.factor).chain(self.step_remainder).product()
    }

    /// The gate that ends a pause, or that cuts a retry short.
    #[inline]
    pub fn gate(&self, pause: &Pause) -> Option<Gate> {
        match pause.ending {
            Ending::Thread(thread) => Some(Gate { thread, at: pause.ready }),
            Ending::Retry(last) => self.gate(&self.pauses[last as usize]),
            Ending::Outside | Ending::Timeout => None,
        }
    }
}

pub struct Scripts {
    pub threads: List<ThreadIx, Script>,
    kinds: Vec<Kind>,
    pub stopwatches: u32,
    /// The waits that are shortened, with the time that may go.
    pub shortened: Sum,
    /// What of the throttled time stays.
    pub throttled: Nanos,
    /// How many the threads had, if the trace tells.
    pub cpus: Option<u64>,
    /// Those that would change the replay.
    pub doubts: Doubts,
}

impl Scripts {
    /// `removal` passes the waits that are shortened.
    pub fn read(
        analysis: &Analysis,
        context: &Context,
        removal: Option<&Selection>,
    ) -> Result<Self, Error> {
        let Analysis { model, catalog, selection, .. } = analysis;
        limits::check_replayed(model.counts.switches)?;
        let kind = |&wait: &WaitKind| {
            let (asked, filtered) = (removal.map(|it| it.parts(wait)), selection.parts(wait));
            let mut removed = asked.unwrap_or_default();
            removed.blocked &= filtered.blocked;
            removed.runnable &= filtered.runnable;
            Kind { wait: Some(wait), traits: context.traits(wait).copied(), removed }
        };
        let kinds = model.totals.kinds.iter().map(kind).chain([Kind::default()]).collect();
        let (stopwatches, shortened, throttled, cpus, doubts) = Default::default();
        let threads = empty_scripts(catalog);
        let mut all = Self { threads, kinds, stopwatches, shortened, throttled, cpus, doubts };
        let (unknown_kind, mut cpu_use) = (model.totals.kinds.len(), CpuUse::new(catalog));
        model.scan_forward(|segment| {
            for wait in segment.slices.waits.iter().filter_map(|it| it.within(segment.window)) {
                let kind = model.totals.kinds.get_index_of(&wait.kind()).unwrap_or(unknown_kind);
                all.add(&wait, kind, model.scope.lengths.contains(&wait.length()));
                cpu_use.add(&wait);
            }
            for unknown in &segment.slices.unknown {
                let Interval { start, end } = unknown.time.within(segment.window);
                let pause = plain_pause([start, end, end], Ending::Outside, unknown_kind);
                all.threads[unknown.thread].pauses.extend((start < end).then_some(pause));
            }
            Ok(())
        })?;
        for (at, _) in catalog.threads.iter().filter(|(_, it)| it.parts.unknown > Nanos::ZERO) {
            all.threads[at].pauses.sort_by_key(|pause| pause.start);
        }
        Ok(Self { cpus: cpu_use.count(catalog), ..all })
    }

    #[inline]
    pub fn kind(&self, pause: &Pause) -> &Kind {
        &self.kinds[pause.kind as usize]
    }

    #[inline]
    pub fn role(&self, pause: &Pause) -> Option<Role> {
        self.kind(pause).traits.map(|traits| traits.role)
    }

    /// `None` unless it has a blocked part.
    #[inline]
    pub fn signature(&self, pause: &Pause) -> Option<SignatureIx> {
        Some(self.kind(pause).traits.filter(|_| pause.start < pause.ready)?.signature)
    }

    /// Their waits for other threads stay: a step that takes no time still needs its input.
    pub fn shorten_steps(
        &mut self,
        catalog: &Catalog,
        processes: &List<ProcessIx, bool>,
        remainder: f64,
    ) {
        for (thread, _) in catalog.threads.iter().filter(|(_, thread)| processes[thread.process]) {
            let script = &mut self.threads[thread];
            script.step_remainder = Some(remainder);
            script.pauses.iter_mut().for_each(|pause| pause.is_on_the_clock = false);
        }
    }

    /// Returns its number.
    pub fn add_stopwatch(&mut self, thread: ThreadIx, at: Nanos) -> u32 {
        self.threads[thread].stops.push((at, Stop::Stopwatch(self.stopwatches)));
        self.stopwatches += 1;
        self.stopwatches - 1
    }

    #[inline]
    fn add(&mut self, wait: &Wait, kind: usize, has_length: bool) {
        let Kind { traits, removed, .. } = self.kinds[kind];
        let reason = traits.map(|traits| traits.reason);
        let ending = match (wait.actor.filter(|_| wait.cause == Cause::Slept), reason) {
            // Whichever thread passes the news on, the device takes the time.
            (_, Some(ReasonIx::DISK | ReasonIx::MEMORY)) => Ending::Outside,
            (Some(Actor::Thread(waker)), _)
                if waker != wait.thread && wait.start < wait.ready && !self.is_gone(waker) =>
            {
                // A thread wakes its parent after its exit is recorded.
                let life = &mut self.threads[waker].life;
                life.end = life.end.max(wait.ready);
                Ending::Thread(waker)
            }
            (Some(Actor::Timer | Actor::HardInterrupt), _) | (None, Some(ReasonIx::SLEEP)) => {
                Ending::Timeout
            }
            _ => Ending::Outside,
        };
        let mut pause = plain_pause([wait.start, wait.ready, wait.end], ending, kind);
        pause.is_shortened = [removed.blocked, removed.runnable].map(|it| it && has_length);
        let parts = [pause.blocked(), pause.runnable()].into_iter().zip(pause.is_shortened);
        self.shortened.add(parts.filter_map(|(time, is_on)| is_on.then_some(time)).sum());
        if wait.is_throttled && !pause.is_shortened[1] {
            self.throttled += pause.runnable();
        }
        self.threads[wait.thread].pauses.push(pause);
    }

    /// It has no time in the window.
    fn is_gone(&self, thread: ThreadIx) -> bool {
        self.threads[thread].life.is_empty()
    }
}

fn empty_scripts(catalog: &Catalog) -> List<ThreadIx, Script> {
    let script = |thread: &Thread| {
        let was_seen = |&creator: &ThreadIx| {
            let life = catalog.threads[creator].observed;
            life.start < thread.observed.start && thread.observed.start <= life.end
        };
        let creator = thread.creator.filter(was_seen);
        Script { life: thread.observed, creator, ..Script::default() }
    };
    catalog.threads.values().map(script).collect()
}

#[inline]
fn plain_pause([start, ready, end]: [Nanos; 3], ending: Ending, kind: usize) -> Pause {
    let (is_shortened, is_on_the_clock, may_be_on_the_clock, is_doubtful, crowding) =
        Default::default();
    Pause {
        start,
        ready,
        end,
        ending,
        kind: kind as u32,
        is_shortened,
        is_on_the_clock,
        may_be_on_the_clock,
        is_doubtful,
        crowding,
    }
}

#[cfg(test)]
impl Pause {
    pub fn timeout(start: Nanos, end: Nanos) -> Self {
        plain_pause([start, end, end], Ending::Timeout, 0)
    }
}
