//! How long waits and run-queue delays are, by powers of two.

use offtrace_format::Nanos;

use crate::compute::common::analysis::Reducer;
use crate::compute::common::selection::Selection;
use crate::model::segment::Segment;
use crate::model::totals::Sum;

/// The first bucket ends here, and each further one at twice the last.
const FIRST_END: Nanos = Nanos(1000);

#[derive(Default)]
pub struct Buckets(pub Vec<Sum>);

impl Buckets {
    /// Where a bucket begins.
    pub fn start(bucket: usize) -> Nanos {
        let Some(doublings) = bucket.checked_sub(1) else { return Nanos::ZERO };
        Nanos(FIRST_END.0.saturating_mul(1 << doublings.min(63)))
    }

    pub fn get(&self, bucket: usize) -> Sum {
        self.0.get(bucket).copied().unwrap_or_default()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|sum| sum.count).sum()
    }

    fn at(&mut self, bucket: usize) -> &mut Sum {
        if bucket >= self.0.len() {
            self.0.resize(bucket + 1, Sum::default());
        }
        &mut self.0[bucket]
    }

    fn add(&mut self, length: Nanos) {
        let bucket = (length.0 / FIRST_END.0).checked_ilog2().map_or(0, |power| power + 1);
        self.at(bucket as usize).add(length);
    }

    fn absorb(&mut self, other: Self) {
        other.0.into_iter().enumerate().for_each(|(bucket, sum)| *self.at(bucket) += sum);
    }
}

#[derive(Default)]
pub struct Histogram {
    pub waits: Buckets,
    pub run_queue: Buckets,
}

pub struct HistogramReducer<'a>(pub &'a Selection);

impl Reducer for HistogramReducer<'_> {
    type Part = Histogram;
    type Output = Histogram;

    fn part(&self, segment: &Segment) -> Histogram {
        let mut histogram = Histogram::default();
        for wait in self.0.waits(segment) {
            histogram.waits.add(wait.length());
            histogram.run_queue.add(wait.runnable().length());
        }
        histogram
    }

    fn merge(&self, histogram: &mut Histogram, part: Histogram) {
        histogram.waits.absorb(part.waits);
        histogram.run_queue.absorb(part.run_queue);
    }
}
