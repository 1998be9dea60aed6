//! The longest single waits.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use crate::Error;
use crate::analysis::{Analysis, Collector, Needs};
use crate::classify::ReasonIx;
use crate::estimate::Sum;
use crate::filter::WaitFilter;
use crate::index::{List, ThreadIx};
use crate::timeline::{Finding, Wait};

/// Keeps between `limit` and twice as many, so that it rarely sorts.
#[derive(Default)]
struct Shortlist {
    waits: Vec<Wait>,
    /// No shorter wait can get in any more.
    bar: Nanos,
}

impl Shortlist {
    fn offer(&mut self, wait: Wait, limit: usize) {
        if wait.length() >= self.bar {
            self.waits.push(wait);
            if self.waits.len() > limit.saturating_mul(2) {
                self.shorten(limit);
            }
        }
    }

    fn shorten(&mut self, limit: usize) {
        self.waits.sort_unstable_by_key(|wait| (Reverse(wait.length()), wait.start, wait.thread));
        self.bar = self.waits.get(limit).map_or(self.bar, Wait::length);
        self.waits.truncate(limit);
    }
}

pub struct Longest {
    limit: usize,
    /// Only waits with a reason that this accepts.
    reasons: Option<fn(ReasonIx) -> bool>,
    pub filter: WaitFilter,
    /// The waits that it chose from.
    pub total: Sum,
    unsettled: List<ThreadIx, Option<Box<(Shortlist, Sum)>>>,
    settled: Shortlist,
}

impl Longest {
    pub fn new(limit: usize, reasons: Option<fn(ReasonIx) -> bool>) -> Self {
        let (filter, total, unsettled, settled) = Default::default();
        Self { limit, reasons, filter, total, unsettled, settled }
    }

    /// The longest first.
    pub fn waits(&mut self) -> &[Wait] {
        self.settled.shorten(self.limit);
        &self.settled.waits
    }
}

impl Collector for Longest {
    fn needs(&self) -> Needs {
        Needs { objects: true, wakers: true, ..Needs::default() }
    }

    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        for finding in findings {
            match *finding {
                Finding::Wait(ref wait) => {
                    let Some(wait) = self.filter.apply(analysis, wait) else { continue };
                    let (own, sum) =
                        &mut **self.unsettled.entry(wait.thread).get_or_insert_default();
                    sum.add(wait.length());
                    if wait.length() >= self.settled.bar.max(own.bar)
                        && self.reasons.is_none_or(|accepts| accepts(analysis.reason_of(&wait)))
                    {
                        own.offer(wait, self.limit);
                    }
                }
                Finding::Settled(thread) => {
                    let own = self.unsettled.entry(thread).take();
                    if let Some(own) = own.filter(|_| analysis.census.threads[thread].is_selected) {
                        let (own, sum) = *own;
                        self.total += sum;
                        own.waits.into_iter().for_each(|wait| self.settled.offer(wait, self.limit));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
