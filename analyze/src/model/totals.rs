//! Sums of waits by thread and kind, and of what else was counted. Most views need no more.

use std::ops::{AddAssign, RangeInclusive};

use bincode::{Decode, Encode};
use indexmap::IndexSet;
use offtrace_format::{Counter, Nanos, Text};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::catalog::{Catalog, Sleeps};
use crate::base::ids::{List, Position, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::output::CpuSample;
use crate::ingest::slice::{Cause, IdMap, Wait, WaitKind};

const MAX_COUNTER_NAMES: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Sum {
    pub time: Nanos,
    pub count: u64,
    pub max: Nanos,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, length: Nanos) {
        self.time += length;
        self.count += u64::from(length > Nanos::ZERO);
        self.max = self.max.max(length);
    }

    pub fn mean(&self) -> Option<Nanos> {
        self.time.0.checked_div(self.count).map(Nanos)
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.count += other.count;
        self.max = self.max.max(other.max);
    }
}

/// Running and lost time have only `whole`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Sums {
    pub whole: Sum,
    pub blocked: Sum,
    pub runnable: Sum,
}

impl Sums {
    #[inline]
    pub fn add(&mut self, wait: &Wait) {
        self.whole.add(wait.length());
        self.blocked.add(wait.blocked().length());
        self.runnable.add(wait.runnable().length());
    }

    pub fn blocked_part(self) -> Self {
        Self { whole: self.blocked, runnable: Sum::default(), ..self }
    }

    pub fn runnable_part(self) -> Self {
        Self { whole: self.runnable, blocked: Sum::default(), ..self }
    }

    pub fn mean_wait(&self) -> Option<Nanos> {
        Sum { time: self.blocked.time + self.runnable.time, ..self.whole }.mean()
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.whole += other.whole;
        self.blocked += other.blocked;
        self.runnable += other.runnable;
    }
}

/// A counter's readings, summed.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterTotal {
    value: u64,
    enabled: Nanos,
    running: Nanos,
}

impl CounterTotal {
    pub fn is_multiplexed(&self) -> bool {
        self.running < self.enabled
    }

    /// Scaled up to the time that it was enabled. `None` if it never got to count.
    pub fn scaled(&self) -> Option<u64> {
        if !self.is_multiplexed() {
            return Some(self.value);
        }
        let scaled = (u128::from(self.value) * u128::from(self.enabled.0))
            .checked_div(self.running.0.into())?;
        Some(scaled.try_into().unwrap_or(u64::MAX))
    }
}

impl AddAssign for CounterTotal {
    fn add_assign(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.enabled += other.enabled;
        self.running += other.running;
    }
}

/// The sums of some waits, by thread and kind, and by whether their length is wanted.
#[derive(Default)]
pub struct WaitSums(Vec<((ThreadIx, WaitKind, bool), Sums, Sleeps)>);

impl WaitSums {
    pub fn of(waits: &[Wait], window: Interval, lengths: &RangeInclusive<Nanos>) -> Self {
        let (mut rows, mut positions) = (Vec::new(), FxHashMap::<(u64, u32), u32>::default());
        for wait in waits.iter().filter_map(|wait| wait.within(window)) {
            let (kind, is_wanted) = (wait.kind(), lengths.contains(&wait.length()));
            // As plain numbers, which are compared in two steps.
            let key = (kind.bits(), (wait.thread.get() as u32) << 1 | u32::from(is_wanted));
            let position = positions.get(&key).copied().unwrap_or_else(|| {
                rows.push(((wait.thread, kind, is_wanted), Sums::default(), Sleeps::default()));
                *positions.entry(key).or_insert(rows.len() as u32 - 1)
            });
            let (_, sums, sleeps) = &mut rows[position as usize];
            sums.add(&wait);
            let has_ended = wait.cause == Cause::Slept && !wait.is_cut_at_end;
            sleeps.ended += u64::from(has_ended);
            sleeps.woken += u64::from(has_ended && wait.actor.is_some());
        }
        Self(rows)
    }
}

/// The waits of one thread and kind in one segment that have a wanted length.
pub type WaitTotal = (ThreadIx, WaitKind, Sums);

#[derive(Default)]
pub struct Totals {
    /// Those of all waits in the window, whatever their length.
    pub kinds: IndexSet<WaitKind, FxBuildHasher>,
    /// The running time that the samples stand for, and their number.
    pub cpu_samples: FxHashMap<(ThreadIx, Option<StackIx>), (Nanos, u64)>,
    pub counter_names: IndexSet<Text>,
    /// In the order of the names.
    counters: List<ThreadIx, Vec<CounterTotal>>,
}

impl Totals {
    pub fn counter(&self, thread: ThreadIx, counter: usize) -> CounterTotal {
        self.counters.get(thread).and_then(|own| own.get(counter)).copied().unwrap_or_default()
    }

    /// Adds to the threads' parts, and returns the rows to keep. `ids` is `None` for sums that are
    /// in the model's terms already.
    pub(super) fn add_waits(
        &mut self,
        rows: WaitSums,
        ids: Option<&IdMap>,
        catalog: &mut Catalog,
    ) -> Vec<WaitTotal> {
        let mut wanted = Vec::new();
        for ((mut at, mut kind, is_wanted), sums, sleeps) in rows.0 {
            if let Some(ids) = ids {
                (at, kind.stack) = (ids.thread(at), ids.stack(kind.stack));
            }
            let thread = &mut catalog.threads[at];
            thread.parts.blocked += sums.blocked.time;
            thread.parts.runnable += sums.runnable.time;
            thread.sleeps += sleeps;
            self.kinds.insert(kind);
            wanted.extend(is_wanted.then_some((at, kind, sums)));
        }
        wanted
    }

    pub(super) fn add_cpu_sample(&mut self, sample: &CpuSample, ids: &IdMap) {
        let key = (ids.thread(sample.thread), ids.stack(sample.stack));
        let (time, count) = self.cpu_samples.entry(key).or_default();
        *time += sample.period;
        *count += 1;
    }

    pub(super) fn add_counter(&mut self, thread: ThreadIx, reading: Counter) {
        let Counter { name, value, enabled, running } = reading;
        let counter = match self.counter_names.get_index_of(&name) {
            Some(known) => known,
            None if self.counter_names.len() >= MAX_COUNTER_NAMES => return,
            None => self.counter_names.insert_full(name).0,
        };
        let totals = self.counters.entry(thread);
        totals.resize(self.counter_names.len(), CounterTotal::default());
        totals[counter] += CounterTotal { value, enabled, running };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiplexed_counter_is_scaled_to_its_enabled_time() {
        let total =
            |running| CounterTotal { value: 300, enabled: Nanos(100), running: Nanos(running) };
        assert_eq!((total(100).scaled(), total(100).is_multiplexed()), (Some(300), false));
        assert_eq!((total(25).scaled(), total(25).is_multiplexed()), (Some(1200), true));
        assert_eq!(total(0).scaled(), None);
    }
}
