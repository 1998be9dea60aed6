//! What the detectors are given: all classes of stalls, and the tests that several of them share.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{PoolIx, ThreadIx};
use crate::base::words::share;
use crate::compute::causes::chain::Root;
use crate::compute::common::analysis::Analysis;
use crate::compute::findings::class::{Class, StallKind};
use crate::compute::findings::explain::{explanations, place};
use crate::compute::findings::finding::{Detail, Finding, Kind};
use crate::compute::findings::scan::{Observations, Scanner};
use crate::compute::findings::stall_totals::StallTotals;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// A trouble counts if one stall is long enough, or if all are in sum and as a share of their victims' time.
pub struct Threshold {
    pub one_stall: Nanos,
    pub in_all: Nanos,
    pub share: f64,
}

/// Any machine makes a program wait a little for its CPUs and its disks.
pub const MACHINE: Threshold =
    Threshold { one_stall: Nanos::from_millis(100), in_all: Nanos::from_millis(100), share: 0.1 };
pub const QUEUES: Threshold =
    Threshold { one_stall: Nanos::MAX, in_all: Nanos::from_millis(100), share: 0.2 };

/// The time that one pool was forced to wait for one reason.
#[derive(Clone, Copy, Default)]
pub struct ForcedTime {
    pub sum: Nanos,
    pub largest_class: Nanos,
}

pub struct Classes<'a> {
    pub analysis: &'a Analysis<'a>,
    pub scanner: &'a Scanner<'a>,
    pub seen: &'a Observations,
    pub forced: FxHashMap<(PoolIx, ReasonIx), ForcedTime>,
    /// How often each pool was woken for work, by the pool that mostly did it.
    pub fed: FxHashMap<(PoolIx, PoolIx), u64>,
    pub sizes: FxHashMap<PoolIx, usize>,
}

impl<'a> Classes<'a> {
    pub fn new(analysis: &'a Analysis, scanner: &'a Scanner, seen: &'a Observations) -> Self {
        let (forced, fed, sizes) = Default::default();
        let mut all = Self { analysis, scanner, seen, forced, fed, sizes };
        for (&(pool, _), class) in
            seen.classes.iter().filter(|(key, _)| matches!(key.1, StallKind::Blocked(_)))
        {
            let forced = all.forced.entry((pool, class.reason)).or_default();
            if class.role != Role::Message {
                forced.sum += class.all().time;
                forced.largest_class = forced.largest_class.max(class.all().time);
            }
        }
        for (&(pool, _), behaviour) in &seen.behaviours {
            if let Some(waker) = behaviour.main_waker() {
                *all.fed.entry((pool, waker)).or_default() += behaviour.woken;
            }
        }
        for (thread, _) in analysis.catalog.threads.iter() {
            *all.sizes.entry(scanner.pools.of(thread)).or_default() += 1;
        }
        all
    }

    /// All of a class if `time` is too much for its victims, or else its long stalls.
    pub fn above<'c>(
        &self,
        threshold: &Threshold,
        class: &'c Class,
        time: Nanos,
    ) -> Option<&'c StallTotals> {
        let all = class.all();
        let is_acute = all.longest?.time.length() >= threshold.one_stall;
        match self.is_chronic(threshold, all, time) {
            true => Some(all),
            false => is_acute.then(|| class.levels.get(1).unwrap_or(all)),
        }
    }

    /// Threads that were barely touched do not water the share down.
    pub fn is_chronic(&self, threshold: &Threshold, totals: &StallTotals, time: Nanos) -> bool {
        let observed = |thread: ThreadIx| self.analysis.catalog.threads[thread].observed.length();
        let wall = Nanos((totals.wall.0 as f64 / share(totals.time, time)) as u64);
        time > Nanos::ZERO
            && wall >= threshold.in_all
            && share(time, totals.ranked_victims().into_iter().map(observed).sum())
                >= threshold.share
    }

    /// Nobody was working for it: its chain ends at a thread that waits for work itself.
    pub fn leads_to_idle(&self, finding: &Finding) -> bool {
        finding.cause().is_some_and(|cause| match cause.chain.root {
            Root::Blocked(link, ..) if cause.chain.next.is_some() => {
                let is_serving = link
                    .socket
                    .is_some_and(|socket| self.analysis.catalog.sockets.get(socket).is_server);
                let traits = self.scanner.context.traits(link.kind);
                is_serving
                    || traits
                        .is_some_and(|traits| traits.role == Role::Idle && traits.poll.is_none())
            }
            _ => false,
        })
    }

    pub fn finding(&self, kind: Kind, totals: &StallTotals) -> Option<Finding> {
        Some(Finding {
            kind,
            cost: totals.wall,
            thread_time: totals.time,
            count: totals.count.max(1),
            longest: totals.longest?,
            stalls: totals.stalls.clone(),
            victims: totals.ranked_victims(),
            explanations: explanations(self.analysis, self.scanner, totals),
            place: place(totals),
            detail: Detail::None,
            requests: None,
            last_step: None,
        })
    }
}
