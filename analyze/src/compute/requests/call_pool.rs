//! The calls of one process that no thread waited for, until a served request claims them.
//!
//! In an event loop nothing shows which request a call is for. But an answer is sent soon after the
//! last call for it has ended, and that call began soon after the one before it. So a request claims
//! calls backwards from its answer. Requests that are mistaken for each other have nearly the same times.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::clocks::{Event, Reading};
use super::request::CallCount;
use crate::base::ids::ServiceIx;
use crate::base::interval::Interval;

const MAX_CALLS: usize = 16_384;
/// So many calls that began too early are passed over in a search.
const MAX_PASSED: usize = 32;
/// A loop can read answers for this long before it acts on any.
const MAX_BATCH: Nanos = Nanos::from_millis(5);
/// A call that begins this soon after another has ended takes its place.
const MAX_HANDOVER: Nanos = Nanos::from_millis(2);

pub struct FinishedCall {
    /// It counts no call if it is a later piece of an answer.
    pub count: CallCount,
    pub start: Event,
    /// Where `start` is the connect, which a server may make before it reads the request.
    pub first_send: Option<Box<Event>>,
    /// When the answer reached the socket.
    pub arrival: Option<Nanos>,
    pub end: Reading,
    /// It began as another to the same service ended, and there never were more at once.
    pub took_a_freed_place: bool,
}

#[derive(Default)]
struct Concurrency {
    now: u32,
    peak: u32,
    last_end: Nanos,
}

#[derive(Default)]
pub struct CallPool {
    /// By their ends.
    finished: BTreeMap<(Nanos, u64), Box<FinishedCall>>,
    added: u64,
    concurrency: FxHashMap<ServiceIx, Concurrency>,
}

impl CallPool {
    /// Returns whether the call takes a place that has just been freed, and the most calls at once so far.
    pub fn begin(&mut self, service: ServiceIx, now: Nanos) -> (bool, u32) {
        let calls = self.concurrency.entry(service).or_default();
        calls.now += 1;
        // Several places can be freed at once.
        let was_full = calls.now <= calls.peak && calls.now * 2 >= calls.peak;
        calls.peak = calls.peak.max(calls.now);
        (was_full && now - calls.last_end <= MAX_HANDOVER, calls.peak)
    }

    pub fn end(&mut self, service: ServiceIx, now: Nanos) {
        let calls = self.concurrency.entry(service).or_default();
        (calls.now, calls.last_end) = (calls.now.saturating_sub(1), now);
    }

    pub fn add(&mut self, call: FinishedCall) {
        self.added += 1;
        self.finished.insert((call.end.time, self.added), call.into());
        if self.finished.len() > MAX_CALLS {
            self.finished.pop_first();
        }
    }

    /// No request is left that could claim them.
    pub fn clear(&mut self) {
        self.finished.clear();
    }

    /// Takes calls that follow each other within `time`, and returns them in order.
    pub fn claim(&mut self, mut time: Interval) -> Vec<FinishedCall> {
        let mut claimed = Vec::new();
        while !time.is_empty() {
            let ended = self.finished.range((time.start, 0)..=(time.end, u64::MAX)).rev();
            let mut fitting = ended
                .take(MAX_PASSED)
                .filter(|(_, call)| {
                    call.first_send.as_deref().unwrap_or(&call.start).now.time >= time.start
                })
                .peekable();
            let Some(&(_, last)) = fitting.peek() else { break };
            // Of calls that ended together, a later request may fit only the one that began last.
            let together = fitting.filter(|(_, call)| {
                call.count.service == last.count.service
                    && call.end.time >= last.start.now.time
                    && last.end.time - call.end.time <= MAX_BATCH
            });
            let first = together.min_by_key(|(_, call)| call.start.now.time).map(|(&key, _)| key);
            let Some(mut call) = first.and_then(|key| self.finished.remove(&key)) else { break };
            if call.start.now.time < time.start {
                call.start = call.first_send.as_deref().copied().unwrap_or(call.start);
            }
            time.end = call.start.now.time;
            claimed.push(*call);
        }
        claimed.reverse();
        claimed
    }
}
