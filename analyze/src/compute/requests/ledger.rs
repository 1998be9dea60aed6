//! Divides the time of one served request, from event to event.

use offtrace_format::Nanos;

use super::call_pool::FinishedCall;
use super::clocks::{Event, Reading};
use super::request::{Breakdown, CallCount, MatchedCall, Stretch, TimePart, count_calls};
use crate::base::ids::{ServiceIx, ThreadIx};
use crate::base::interval::Interval;
use crate::stacks::classify::reasons::ReasonIx;

/// Beyond this, every other stretch is dropped.
const MAX_STRETCHES: usize = 4096;
/// An answer that is read sooner has not lain in the buffer.
const MIN_UNREAD: Nanos = Nanos::from_millis(1);

pub struct Ledger {
    /// The breakdown has all time up to here.
    until: Reading,
    pub breakdown: Breakdown,
}

impl Ledger {
    /// For a request that arrived at `start`. `breakdown` only lends its memory.
    pub fn new(start: Nanos, read: Reading, mut breakdown: Breakdown) -> Self {
        breakdown.clear();
        let mut ledger = Self { until: read, breakdown };
        ledger.until.time = read.time.max(start);
        ledger.queue(Interval { start, end: ledger.until.time }, read.thread);
        ledger
    }

    pub fn until(&self) -> Nanos {
        self.until.time
    }

    pub fn thread(&self) -> ThreadIx {
        self.until.thread
    }

    /// Goes on to an event. Waits on sockets until then were for `callee`, if there is one.
    #[inline]
    pub fn advance(&mut self, event: &Event, callee: Option<ServiceIx>) {
        self.advance_with(event, |part| match (part, callee) {
            (TimePart::Waiting(ReasonIx::NETWORK | ReasonIx::POLL), Some(callee)) => {
                TimePart::Call(callee)
            }
            _ => part,
        });
    }

    /// Goes on to the end of a call that no thread waited for.
    pub fn add_call(&mut self, call: &FinishedCall) {
        let (service, had_to_wait) = (call.count.service, call.took_a_freed_place);
        self.advance_with(&call.start, |part| match part {
            TimePart::Parked if had_to_wait => TimePart::QueuedFor(service),
            _ => part,
        });
        let end = call.end.time.max(self.until.time);
        let time = Interval { start: self.until.time, end: call.arrival.unwrap_or(end) };
        if !time.is_empty() && self.breakdown.matched_calls.len() < MAX_STRETCHES {
            self.breakdown.matched_calls.push(MatchedCall {
                time,
                sender: call.start.now.thread,
                receiver: call.end.thread,
            });
        }
        let arrival = call.arrival.filter(|&time| end - time >= MIN_UNREAD).unwrap_or(end);
        let arrival = arrival.max(self.until.time);
        self.breakdown.parts.add(TimePart::Call(service), arrival - self.until.time);
        self.queue(Interval { start: arrival, end }, call.end.thread);
        self.until = call.end;
        self.until.time = end;
        self.count(call.count);
    }

    pub fn count(&mut self, calls: CallCount) {
        count_calls(&mut self.breakdown.calls, calls);
    }

    #[inline]
    fn advance_with(&mut self, event: &Event, rename: impl Fn(TimePart) -> TimePart) {
        let (Event { now, job_start, was_busy }, mut since) = (event, self.until.time);
        if now.time <= since {
            return;
        }
        let earlier = if now.thread == self.until.thread {
            self.until
        } else {
            // Another thread has taken the request over, no sooner than it began its job.
            let handover = Interval { start: since, end: job_start.time.max(since).min(now.time) };
            match was_busy {
                true => self.queue(handover, now.thread),
                false => self.breakdown.parts.add(rename(TimePart::Parked), handover.length()),
            }
            (since, self.breakdown.is_inferred) = (handover.end, true);
            *job_start
        };
        let parts = &mut self.breakdown.parts;
        now.divide(&earlier, now.time - since, |part, time| parts.add(rename(part), time));
        self.add_stretch(Stretch {
            time: Interval { start: since, end: now.time },
            thread: now.thread,
            is_queued: false,
        });
        self.until = *now;
    }

    fn queue(&mut self, time: Interval, thread: ThreadIx) {
        self.breakdown.parts.add(TimePart::Queued, time.length());
        self.add_stretch(Stretch { time, thread, is_queued: true });
    }

    #[inline]
    fn add_stretch(&mut self, stretch: Stretch) {
        let stretches = &mut self.breakdown.stretches;
        match stretches.last_mut() {
            _ if stretch.time.is_empty() => {}
            Some(last)
                if (last.thread, last.is_queued, last.time.end)
                    == (stretch.thread, stretch.is_queued, stretch.time.start) =>
            {
                last.time.end = stretch.time.end;
            }
            _ => stretches.push(stretch),
        }
        if stretches.len() > MAX_STRETCHES {
            *stretches = stretches.iter().copied().step_by(2).collect();
        }
    }
}
