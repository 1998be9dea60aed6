//! One request, and the parts that its time is divided into.

use offtrace_format::Nanos;

use super::sequences::TurnId;
use super::turns::{Side, Transfer};
use crate::base::ids::{ServiceIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::words::share;
use crate::stacks::classify::reasons::ReasonIx;

/// What a stretch of a request's or a span's time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimePart {
    /// It lay in the accept queue or a socket's buffer, or waited for a worker.
    Queued,
    OnCpu,
    /// Its thread was blocked, or could run and had no CPU.
    Waiting(ReasonIx),
    /// It waited for this service to answer.
    Call(ServiceIx),
    /// It waited for one of the few calls that its server makes to this service at a time.
    QueuedFor(ServiceIx),
    /// No thread was working on it: it waited in an event loop or a runtime's scheduler.
    Parked,
    Unknown,
}

/// Sums of time by part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimeParts(Vec<(TimePart, Nanos)>);

impl TimeParts {
    #[inline]
    pub fn add(&mut self, part: TimePart, time: Nanos) {
        match self.0.iter_mut().find(|(known, _)| *known == part) {
            Some((_, sum)) => *sum += time,
            None if time > Nanos::ZERO => self.0.push((part, time)),
            None => {}
        }
    }

    #[inline]
    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|&(part, time)| self.add(part, time));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (TimePart, Nanos)> {
        self.0.iter().copied()
    }

    /// The share of all time that these parts have.
    pub fn share_of(&self, is_wanted: impl Fn(TimePart) -> bool) -> f64 {
        let wanted = self.iter().filter(|&(part, _)| is_wanted(part)).map(|(_, time)| time).sum();
        share(wanted, self.iter().map(|(_, time)| time).sum())
    }

    /// The largest first.
    pub fn ranked(&self) -> Vec<(TimePart, Nanos)> {
        let mut parts = self.0.clone();
        parts.sort_unstable_by_key(|&(part, time)| (std::cmp::Reverse(time), part));
        parts
    }
}

/// Which thread to ask about a stretch of a request's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub time: Interval,
    pub thread: ThreadIx,
    /// The thread took the request up later, so what it was doing kept the request waiting.
    pub is_queued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Answered,
    /// The connection was closed first.
    Abandoned,
    /// The recording ended first.
    Cut,
    /// Records were lost while it was under way.
    Lost,
    /// Its connection multiplexes or streams, so this turn is no request.
    Untimed,
}

/// The calls that a served request made to one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallCount {
    pub service: ServiceIx,
    pub calls: u64,
    pub unanswered: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatchedCall {
    /// Until its answer arrived.
    pub time: Interval,
    pub sender: ThreadIx,
    pub receiver: ThreadIx,
}

/// How a request's time divides.
#[derive(Clone, Debug, Default)]
pub struct Breakdown {
    /// They add up to the request's length.
    pub parts: TimeParts,
    /// Other requests shared its thread, so its parts are matched by their times and not seen.
    pub is_inferred: bool,
    pub calls: Vec<CallCount>,
    /// The first so many of those that no thread waited for, in order.
    pub matched_calls: Vec<MatchedCall>,
    /// Time that no thread can explain has none.
    pub stretches: Vec<Stretch>,
}

impl Breakdown {
    pub fn clear(&mut self) {
        self.parts.clear();
        self.calls.clear();
        self.matched_calls.clear();
        self.stretches.clear();
        self.is_inferred = false;
    }
}

pub struct Request<'a> {
    pub service: ServiceIx,
    /// The one that sent or received the end of the answer, or else the one that had it last.
    pub thread: ThreadIx,
    pub time: Interval,
    pub ending: Ending,
    /// The length of the one before it on its connection.
    pub previous: Option<Nanos>,
    pub breakdown: &'a Breakdown,
    pub side: Side,
    /// Only for TCP, and where there are several recordings.
    pub turn_id: Option<TurnId>,
    pub transfer: Transfer,
}

impl<'a> Request<'a> {
    /// A served one, which is the first on its connection.
    pub fn new(
        service: ServiceIx,
        (thread, time): (ThreadIx, Interval),
        ending: Ending,
        breakdown: &'a Breakdown,
    ) -> Self {
        Self {
            service,
            thread,
            time,
            ending,
            previous: None,
            breakdown,
            side: Side::Served,
            turn_id: None,
            transfer: Transfer::default(),
        }
    }
}

/// Adds to the counts of the same service.
pub fn count_calls(counts: &mut Vec<CallCount>, more: CallCount) {
    match counts.iter_mut().find(|count| count.service == more.service) {
        Some(count) => {
            count.calls += more.calls;
            count.unanswered += more.unanswered;
        }
        None => counts.push(more),
    }
}
