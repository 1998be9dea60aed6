//! Each thread's waits and counters.

use indexmap::IndexSet;
use offtrace_format::{Counter, Nanos, Text};

use crate::Error;
use crate::analysis::{Analysis, Collector};
use crate::estimate::Sum;
use crate::filter::WaitFilter;
use crate::index::{List, ThreadIx};
use crate::timeline::Finding;

/// Up to this many waits, percentiles are exact. Beyond, they are right to three digits.
const MAX_EXACT_LENGTHS: usize = 8192;
const MAX_COUNTER_NAMES: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct WaitStats {
    pub sum: Sum,
    pub p50: Nanos,
    pub p99: Nanos,
}

/// A counter's readings, summed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    value: u64,
    enabled: Nanos,
    running: Nanos,
}

impl Count {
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

    pub fn absorb(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.enabled += other.enabled;
        self.running += other.running;
    }
}

#[derive(Default)]
struct Lengths {
    exact: Vec<u64>,
    rounded: Option<Box<hdrhistogram::Histogram<u32>>>,
}

impl Lengths {
    #[inline]
    fn add(&mut self, length: Nanos) {
        self.exact.push(length.0);
        if self.exact.len() > MAX_EXACT_LENGTHS {
            self.round();
        }
    }

    fn round(&mut self) {
        self.rounded =
            self.rounded.take().or_else(|| hdrhistogram::Histogram::new(3).ok().map(Box::new));
        if let Some(rounded) = &mut self.rounded {
            // It grows as needed, so only a length of centuries is refused.
            self.exact.drain(..).for_each(|length| rounded.record(length).unwrap_or_default());
        }
    }

    /// The 50th and 99th percentile, by nearest rank.
    fn percentiles(mut self) -> [Nanos; 2] {
        if self.rounded.is_some() {
            self.round();
        }
        self.exact.sort_unstable();
        [50, 99].map(|percent| match &self.rounded {
            Some(rounded) => Nanos(rounded.value_at_quantile(percent as f64 / 100.0)),
            None => {
                let rank = (self.exact.len() * percent).div_ceil(100);
                Nanos(self.exact.get(rank.saturating_sub(1)).copied().unwrap_or(0))
            }
        })
    }
}

#[derive(Default)]
pub struct ThreadTable {
    pub filter: WaitFilter,
    /// The counters that occur, in the order of `counts`.
    pub counter_names: IndexSet<Text>,
    stats: List<ThreadIx, WaitStats>,
    lengths: List<ThreadIx, Lengths>,
    counts: List<ThreadIx, Vec<Count>>,
}

impl ThreadTable {
    pub fn stats(&self, thread: ThreadIx) -> WaitStats {
        self.stats.get(thread).copied().unwrap_or_default()
    }

    pub fn count(&self, thread: ThreadIx, counter: usize) -> Count {
        self.counts.get(thread).and_then(|counts| counts.get(counter)).copied().unwrap_or_default()
    }

    fn add_reading(&mut self, thread: ThreadIx, reading: &Counter) {
        if self.counter_names.len() < MAX_COUNTER_NAMES {
            self.counter_names.insert(reading.name.clone());
        }
        let Some(counter) = self.counter_names.get_index_of(&reading.name) else { return };
        let counts = self.counts.entry(thread);
        counts.resize(self.counter_names.len(), Count::default());
        let Counter { value, enabled, running, .. } = *reading;
        counts[counter].absorb(Count { value, enabled, running });
    }
}

impl Collector for ThreadTable {
    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        for finding in findings {
            match *finding {
                Finding::Wait(ref wait) => {
                    let Some(wait) = self.filter.apply(analysis, wait) else { continue };
                    self.stats.entry(wait.thread).sum.add(wait.length());
                    self.lengths.entry(wait.thread).add(wait.length());
                }
                Finding::Counter(thread, ref reading) => self.add_reading(thread, reading),
                Finding::Settled(thread) => {
                    let stats = self.stats.entry(thread);
                    let percentiles = std::mem::take(self.lengths.entry(thread)).percentiles();
                    [stats.p50, stats.p99] = percentiles.map(|length| length.min(stats.sum.max));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_exact_for_few_waits_and_close_for_many() {
        let percentiles = |count: u64| {
            let mut lengths = Lengths::default();
            (1..=count).rev().for_each(|step| lengths.add(Nanos(step * 1001)));
            lengths.percentiles().map(|length| length.0)
        };
        assert_eq!(percentiles(1), [1001, 1001]);
        assert_eq!(percentiles(200), [100 * 1001, 198 * 1001]);
        for (found, truth) in percentiles(100_000).into_iter().zip([50_000 * 1001, 99_000 * 1001]) {
            assert!(found.abs_diff(truth) < truth / 1000, "{found} for {truth}");
        }
    }

    #[test]
    fn a_multiplexed_counter_is_scaled_to_its_enabled_time() {
        let count = |running| Count { value: 300, enabled: Nanos(100), running: Nanos(running) };
        assert_eq!((count(100).scaled(), count(100).is_multiplexed()), (Some(300), false));
        assert_eq!((count(25).scaled(), count(25).is_multiplexed()), (Some(1200), true));
        assert_eq!(count(0).scaled(), None);
    }
}
