//! Each thread's waits: their number, their sum and their percentiles.

use std::cmp::Reverse;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{RecordingIx, ThreadIx};
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::percentiles::Lengths;
use crate::compute::common::selection::Selection;
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;
use crate::model::totals::Sum;

#[derive(Clone, Copy, Debug, Default)]
pub struct WaitStats {
    pub sum: Sum,
    pub p50: Nanos,
    pub p99: Nanos,
}

#[derive(Default)]
pub struct ThreadWaits {
    stats: FxHashMap<ThreadIx, WaitStats>,
    /// Of the threads that may have more waits in earlier segments.
    open: FxHashMap<ThreadIx, Lengths>,
}

impl ThreadWaits {
    pub fn of(&self, thread: ThreadIx) -> WaitStats {
        self.stats.get(&thread).copied().unwrap_or_default()
    }

    /// The selected threads, those that waited longest first.
    pub fn ranked(&self, analysis: &Analysis) -> Vec<ThreadIx> {
        let mut threads = Vec::from_iter(analysis.threads());
        // Not by index, which depends on the segment that a window starts in.
        threads.sort_by_key(|&(at, thread)| {
            let recording = analysis.catalog.processes[thread.process].recording;
            (Reverse(self.of(at).sum.time), recording, thread.observed.start, thread.tid)
        });
        threads.into_iter().map(|(at, _)| at).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.stats.is_empty()
    }
}

pub struct ThreadsReducer<'a> {
    catalog: &'a Catalog,
    selection: &'a Selection,
}

impl<'a> ThreadsReducer<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self { catalog: analysis.catalog, selection: &analysis.selection }
    }
}

impl Reducer for ThreadsReducer<'_> {
    /// The segment's recording and start, and the lengths of each thread's waits.
    type Part = (RecordingIx, Nanos, FxHashMap<ThreadIx, Vec<Nanos>>);
    type Output = ThreadWaits;

    fn part(&self, segment: &Segment) -> Self::Part {
        let mut lengths = FxHashMap::<_, Vec<_>>::default();
        for wait in self.selection.waits(segment) {
            lengths.entry(wait.thread).or_default().push(wait.length());
        }
        (segment.recording, segment.time.start, lengths)
    }

    fn merge(&self, waits: &mut ThreadWaits, (recording, start, lengths): Self::Part) {
        for (thread, lengths) in lengths {
            let (stats, open) =
                (waits.stats.entry(thread).or_default(), waits.open.entry(thread).or_default());
            for length in lengths {
                stats.sum.add(length);
                open.add(length);
            }
        }
        let is_complete = |&thread: &ThreadIx, _: &mut Lengths| {
            self.catalog.process_of(thread).recording == recording
                && self.catalog.threads[thread].observed.start >= start
        };
        for (thread, lengths) in waits.open.extract_if(is_complete) {
            let stats = waits.stats.entry(thread).or_default();
            [stats.p50, stats.p99] = lengths.percentiles().map(|length| length.min(stats.sum.max));
        }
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
}
