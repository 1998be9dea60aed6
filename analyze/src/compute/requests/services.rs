//! The sums of each service's requests.

use std::collections::BTreeSet;

use offtrace_format::Nanos;

use super::directory::Directory;
use super::joins::Joins;
use super::request::{Ending, Request, TimePart, TimeParts};
use super::slow::SlowLevels;
use super::tracker::each_request;
use super::turns::{Side, Transfer};
use crate::base::error::Error;
use crate::base::ids::{List, ServiceIx, ThreadIx};
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::percentiles::Lengths;
use crate::model::totals::Sum;

/// A request that the recording's end cuts short is unanswered if it has taken this long, and twice
/// as long as any that was answered. After a second it is in any case.
const MIN_CUT: Nanos = Nanos::from_millis(100);
const ALWAYS_UNANSWERED: Nanos = Nanos::from_millis(1000);

/// The selected requests of one service.
#[derive(Default)]
pub struct RequestSums {
    pub sum: Sum,
    pub p50: Nanos,
    pub p99: Nanos,
    lengths: Lengths,
    pub parts: TimeParts,
    pub is_inferred: bool,
    pub unanswered: u64,
    pub transfers: Transfer,
    /// The part of those in which no piece lay unread.
    pub awaited_transfer_time: Nanos,
    /// Turns on connections that multiplex or stream.
    pub untimed: u64,
    pub threads: BTreeSet<ThreadIx>,
    pub slow: SlowLevels,
    /// Of all that were answered, selected or not.
    longest_answered: Option<Nanos>,
    last_thread: Option<ThreadIx>,
}

#[derive(Default)]
pub struct Services {
    pub directory: Directory,
    pub sums: List<ServiceIx, RequestSums>,
    pub joins: Joins,
}

impl Services {
    pub fn read(analysis: &Analysis, context: &Context) -> Result<Self, Error> {
        let (mut all, mut cut) = (List::<ServiceIx, RequestSums>::default(), Vec::new());
        let mut joins = Joins::default();
        let mut directory = each_request(analysis.model, context, |request| {
            joins.add(request);
            let sums = all.entry(request.service);
            if request.ending == Ending::Answered {
                sums.longest_answered = sums.longest_answered.max(Some(request.time.length()));
            }
            if sums.last_thread.replace(request.thread) != Some(request.thread) {
                sums.threads.insert(request.thread);
            }
            match request.ending {
                _ if !is_selected(analysis, request) => {}
                Ending::Answered | Ending::Abandoned => sums.add(request),
                Ending::Cut => cut.push((
                    request.service,
                    request.thread,
                    request.time,
                    request.breakdown.clone(),
                )),
                Ending::Untimed => sums.untimed += 1,
                Ending::Lost => {}
            }
        })?;
        // Only now is it known how long answers take.
        for &(service, thread, time, ref breakdown) in &cut {
            let request = Request::new(service, (thread, time), Ending::Cut, breakdown);
            if all[service].counts(&request) {
                all[service].add(&request);
            }
        }
        for (service, ..) in directory.iter() {
            all.entry(service).finish();
        }
        joins.servers().into_iter().for_each(|(called, server)| directory.join(called, server));
        Ok(Self { directory, sums: all, joins })
    }

    /// Those that have requests, the one with the most time first.
    pub fn served(&self) -> Vec<ServiceIx> {
        let has_requests = |&service: &ServiceIx| {
            self.directory.key(service).side == Side::Served
                && self.sums[service].takes_turns()
                && self.sums[service].sum.count > 0
        };
        let mut served =
            Vec::from_iter(self.directory.iter().map(|(service, ..)| service).filter(has_requests));
        served.sort_by_key(|&service| std::cmp::Reverse(self.sums[service].sum.time));
        served
    }
}

fn is_selected(analysis: &Analysis, request: &Request) -> bool {
    let window = analysis.catalog.recording_of(request.thread).window;
    analysis.selection.has_thread(request.thread)
        && request.time.within(window) == request.time
        && !request.time.is_empty()
}

impl RequestSums {
    /// Messages that go one way only are no requests, nor are the few orderly turns of a multiplexed service.
    pub fn takes_turns(&self) -> bool {
        self.longest_answered.is_some() && self.untimed <= self.sum.count
    }

    /// Whether a request is timed, with or without its answer.
    pub fn counts(&self, request: &Request) -> bool {
        let usual = self.longest_answered.unwrap_or_default();
        match request.ending {
            Ending::Answered | Ending::Abandoned => true,
            Ending::Cut => {
                request.time.length() >= (usual + usual).clamp(MIN_CUT, ALWAYS_UNANSWERED)
            }
            Ending::Lost | Ending::Untimed => false,
        }
    }

    pub(super) fn finish(&mut self) {
        [self.p50, self.p99] =
            std::mem::take(&mut self.lengths).percentiles().map(|length| length.min(self.sum.max));
        self.slow.finish();
    }

    #[inline]
    pub(super) fn add(&mut self, request: &Request) {
        self.sum.add(request.time.length());
        self.lengths.add(request.time.length());
        self.parts.add_all(&request.breakdown.parts);
        self.is_inferred |= request.breakdown.is_inferred;
        self.unanswered += u64::from(request.ending != Ending::Answered);
        if request.transfer.bytes > 0 {
            let unread =
                request.breakdown.parts.iter().filter(|(part, _)| *part == TimePart::Queued);
            self.awaited_transfer_time +=
                request.transfer.time - unread.map(|(_, time)| time).sum();
            self.transfers.time += request.transfer.time;
            self.transfers.bytes = self.transfers.bytes.saturating_add(request.transfer.bytes);
        }
        self.slow.add(request);
    }
}
