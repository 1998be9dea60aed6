//! What the detectors are given about a service whose requests suffered.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use super::handlers::{self, HandlerWait};
use crate::base::ids::ServiceIx;
use crate::base::words::share;
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::places;
use crate::compute::findings::explain::{explanations, place};
use crate::compute::findings::finding::{Detail, Finding, Kind, SlowRequestFacts, Stall};
use crate::compute::findings::scan::Scanner;
use crate::compute::findings::stall_totals::StallTotals;
use crate::compute::requests::request::{CallCount, TimePart};
use crate::compute::requests::services::Services;
use crate::compute::requests::slow::{Instant, SlowRequests};
use crate::compute::tables::tasks::TaskProfile;
use crate::stacks::classify::reasons::ReasonIx;

/// A cause has at least this share of the slow requests' time.
pub const MAIN_SHARE: f64 = 0.4;

pub struct SlowService<'a> {
    pub analysis: &'a Analysis<'a>,
    pub scanner: &'a Scanner<'a>,
    pub services: &'a Services,
    pub service: ServiceIx,
    pub requests: &'a SlowRequests,
    /// Otherwise they are only long enough for waste to matter.
    pub is_slow: bool,
    /// What was behind each of their sampled instants.
    pub chains: &'a [(Instant, Chain)],
    pub tasks: &'a TaskProfile,
}

impl SlowService<'_> {
    /// The share of the requests' time that such instants stand for.
    pub fn share_of(&self, is_wanted: impl Fn(&Instant, &Chain) -> bool) -> f64 {
        let wanted = self.chains.iter().filter(|(instant, chain)| is_wanted(instant, chain));
        wanted.count() as f64 / self.chains.len().max(1) as f64
            * share(self.requests.sampled_time, self.requests.time)
    }

    /// Why the instant's own thread was blocked, unless it was waiting for work.
    pub fn reason(&self, chain: &Chain) -> Option<ReasonIx> {
        let is_blocked =
            chain.next.is_some() || matches!(chain.root, Root::Blocked(..) | Root::Cycle(_));
        let traits = self.scanner.context.traits(chain.first.filter(|_| is_blocked)?.kind)?;
        (!traits.is_for_work).then_some(traits.reason)
    }

    /// The service whose calls took most of the time, with that time and their number.
    pub fn main_callee(&self) -> Option<(CallCount, Nanos)> {
        let (callee, time) =
            self.requests.parts.ranked().into_iter().find_map(|part| match part {
                (TimePart::Call(callee), time) => Some((callee, time)),
                _ => None,
            })?;
        let count = self.requests.calls.iter().find(|count| count.service == callee)?;
        (count.calls > 0).then_some((*count, time))
    }

    pub(super) fn handler_waits(&self) -> Vec<HandlerWait> {
        handlers::waits(self.analysis, self.tasks, &self.services.sums[self.service], self.requests)
    }

    /// Where the calls that a finding is about are made. A goroutine or a task blocks no thread for one.
    pub fn place_of_calls(&self, finding: &Finding) -> String {
        let may_call = |found: &HandlerWait| {
            found.share >= MAIN_SHARE && matches!(found.wait.0, "network" | "select" | "other")
        };
        let in_task = self.handler_waits().into_iter().find(may_call);
        in_task.map_or_else(
            || self.place_of(finding),
            |found| places::task_place(self.analysis, found.stack),
        )
    }

    /// ` in a → b`, or nothing.
    pub fn place_of(&self, finding: &Finding) -> String {
        finding.place.map(|link| places::place(self.analysis, link.kind)).unwrap_or_default()
    }

    /// Its place and its explanations are those of the wanted instants. `doing` ends "… of it".
    pub fn finding(
        &self,
        kind: Kind,
        (share, doing): (f64, &str),
        is_wanted: impl Fn(&Instant, &Chain) -> bool,
    ) -> Option<Finding> {
        let wanted = self.chains.iter().filter(|(instant, chain)| is_wanted(instant, chain));
        let mut totals = StallTotals::default();
        totals.chains = wanted.map(|(_, chain)| (chain.clone(), self.requests.step)).collect();
        let (requests, (thread, time)) = (self.requests, self.requests.longest?);
        let mut victims =
            Vec::from_iter(requests.threads.iter().map(|(&thread, &time)| (Reverse(time), thread)));
        victims.sort_unstable();
        let (key, sums) =
            (self.services.directory.key(self.service), &self.services.sums[self.service]);
        Some(Finding {
            kind,
            cost: requests.wall(),
            thread_time: requests.time,
            count: requests.count,
            longest: Stall { thread, time },
            stalls: if self.scanner.keeps_stalls {
                requests.listed.iter().map(|&(thread, time)| Stall { thread, time }).collect()
            } else {
                Vec::new()
            },
            victims: victims.into_iter().map(|(_, thread)| thread).collect(),
            explanations: explanations(self.analysis, self.scanner, &totals),
            place: place(&totals),
            detail: Detail::None,
            last_step: None,
            requests: Some(Box::new(SlowRequestFacts {
                service: self.service,
                address: key.address.clone(),
                program: key.program.clone(),
                host: key.host.clone(),
                count: requests.count,
                all_count: sums.sum.count,
                unanswered: requests.unanswered,
                median: requests.median,
                share: share.min(1.0),
                doing: doing.to_owned(),
            })),
        })
    }
}
