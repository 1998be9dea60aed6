//! How long waits and run-queue delays are, by powers of two.

use offtrace_format::Nanos;

use crate::Error;
use crate::analysis::{Analysis, Collector};
use crate::estimate::Sum;
use crate::filter::WaitFilter;
use crate::index::{List, ThreadIx};
use crate::timeline::Finding;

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
    pub filter: WaitFilter,
    unsettled: List<ThreadIx, (Buckets, Buckets)>,
}

impl Collector for Histogram {
    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        for finding in findings {
            match *finding {
                Finding::Wait(ref wait) => {
                    let Some(wait) = self.filter.apply(analysis, wait) else { continue };
                    let (waits, run_queue) = self.unsettled.entry(wait.thread);
                    waits.add(wait.length());
                    run_queue.add(wait.runnable().length());
                }
                Finding::Settled(thread) => {
                    let (waits, run_queue) = std::mem::take(self.unsettled.entry(thread));
                    if analysis.census.threads[thread].is_selected {
                        self.waits.absorb(waits);
                        self.run_queue.absorb(run_queue);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
