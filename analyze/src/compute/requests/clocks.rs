//! How long each thread has waited so far, by reason. Two readings tell what it did between them.

use offtrace_format::Nanos;

use super::request::{TimePart, TimeParts};
use crate::base::ids::{List, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::common::activity::runnable_reason;
use crate::ingest::slice::{Cause, Slices, Unknown, Wait};
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// Further reasons of the user's own count as `other`.
const REASONS: usize = 23;
const UNKNOWN_SLOT: usize = REASONS;
/// A call that returns this soon after a preemption was preempted by the thread that it woke.
const MAX_RETURN_RUN: Nanos = Nanos(100_000);

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub thread: ThreadIx,
    pub time: Nanos,
    waited: [Nanos; REASONS + 1],
}

impl Reading {
    /// Divides `length`, which is the time since an earlier reading of the thread or its last part.
    #[inline]
    pub fn divide(&self, earlier: &Self, length: Nanos, mut take: impl FnMut(TimePart, Nanos)) {
        let (whole, mut left) = (self.time - earlier.time, length);
        for (slot, (&now, &then)) in self.waited.iter().zip(&earlier.waited).enumerate() {
            if now > then {
                let mut time = now - then;
                if length < whole {
                    time = Nanos(
                        (u128::from(time.0) * u128::from(length.0) / u128::from(whole.0)) as u64,
                    );
                }
                time = time.min(left);
                left = left - time;
                take(part_of(slot), time);
            }
        }
        take(TimePart::OnCpu, left);
    }

    pub fn was_parked_since(&self, earlier: &Self) -> bool {
        self.waited[ReasonIx::IDLE.0] > earlier.waited[ReasonIx::IDLE.0]
    }

    /// The parts of the time since an earlier reading, with waits for work as they are called elsewhere.
    pub fn parts_since(&self, earlier: &Self, parts: &mut TimeParts) {
        parts.clear();
        self.divide(earlier, self.time - earlier.time, |part, time| {
            parts.add(
                if part == TimePart::Parked { TimePart::Waiting(ReasonIx::IDLE) } else { part },
                time,
            )
        });
    }
}

/// A socket call, with what is known of its thread at that time.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub now: Reading,
    /// When the thread took up what it is doing.
    pub job_start: Reading,
    /// It came to this job straight from another, so the job may have had to wait for it.
    pub was_busy: bool,
}

fn part_of(slot: usize) -> TimePart {
    match ReasonIx(slot) {
        ReasonIx::IDLE => TimePart::Parked,
        ReasonIx(UNKNOWN_SLOT) => TimePart::Unknown,
        reason => TimePart::Waiting(reason),
    }
}

#[derive(Default)]
struct Clock {
    waited: [Nanos; REASONS + 1],
    /// The end of its last wait, or its last preemptions, in which it could run.
    runnable: Interval,
    runnable_slot: usize,
    /// Since when it has done little but be preempted, if it was after its last socket call.
    preempted_since: Option<Nanos>,
}

#[derive(Default)]
pub struct Clocks(List<ThreadIx, Clock>);

/// What a wait was, for the job that its thread was on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMeaning {
    /// The thread has put its job aside, or has none.
    ForWork,
    /// The same, in a runtime that moves tasks between threads.
    ForTasks,
    /// For work if it has no job, and else for something that the job needs.
    ForMessage,
    Other,
}

impl Clocks {
    /// Each thread's waits come in order.
    #[inline]
    pub fn add_wait(&mut self, wait: &Wait, context: &Context) -> WaitMeaning {
        let (clock, kind) = (self.0.entry(wait.thread), wait.kind());
        let earlier =
            clock.preempted_since.filter(|_| wait.start - clock.runnable.end <= MAX_RETURN_RUN);
        clock.preempted_since =
            (wait.cause == Cause::Preempted).then(|| earlier.unwrap_or(wait.start));
        let start = clock.preempted_since.unwrap_or(wait.ready);
        (clock.runnable, clock.runnable_slot) =
            (Interval { start, end: wait.end }, runnable_reason(kind).0);
        clock.waited[clock.runnable_slot] += wait.runnable().length();
        if wait.cause != Cause::Slept {
            return WaitMeaning::Other;
        }
        let (reason, meaning) = match context.traits(kind) {
            Some(traits) if traits.is_for_work => {
                let meaning =
                    if traits.hides_tasks { WaitMeaning::ForTasks } else { WaitMeaning::ForWork };
                (ReasonIx::IDLE, meaning)
            }
            Some(traits) if traits.role == Role::Message => {
                (traits.reason, WaitMeaning::ForMessage)
            }
            Some(traits) => (traits.reason, WaitMeaning::Other),
            None => (ReasonIx::OTHER, WaitMeaning::Other),
        };
        clock.waited[if reason.0 < REASONS { reason } else { ReasonIx::OTHER }.0] +=
            wait.blocked().length();
        meaning
    }

    pub fn add_unknown(&mut self, thread: ThreadIx, time: Interval) {
        self.0.entry(thread).waited[UNKNOWN_SLOT] += time.length();
    }

    /// `time` is no earlier than the wake-up of the thread's last wait.
    #[inline]
    pub fn read(&mut self, thread: ThreadIx, time: Nanos) -> Reading {
        let clock = self.0.entry(thread);
        let mut waited = clock.waited;
        let later = clock.runnable.within(Interval { start: time, end: Nanos::MAX }).length();
        waited[clock.runnable_slot] = waited[clock.runnable_slot] - later;
        Reading { thread, time, waited }
    }

    /// When the bytes left, for a send that returned at `time`. A reader on the same CPU often
    /// takes it from the sender, and has replied before the send returns.
    #[inline]
    pub fn time_of_send(&mut self, thread: ThreadIx, time: Nanos) -> Nanos {
        let clock = self.0.entry(thread);
        clock
            .preempted_since
            .take()
            .filter(|_| time - clock.runnable.end <= MAX_RETURN_RUN)
            .unwrap_or(time)
    }

    /// The thread has returned from another call, so no later send was under way before this.
    #[inline]
    pub fn note_return(&mut self, thread: ThreadIx) {
        self.0.entry(thread).preempted_since = None;
    }
}

/// Hands a segment's slices to the clocks, up to a time that only goes forward.
pub struct SliceFeed<'a> {
    waits: &'a [Wait],
    unknown: &'a [Unknown],
}

impl<'a> SliceFeed<'a> {
    pub fn new(slices: &'a Slices) -> Self {
        Self { waits: &slices.waits, unknown: &slices.unknown }
    }

    pub fn feed_until(&mut self, time: Nanos, clocks: &mut Clocks, context: &Context) {
        while let Some(wait) = self.next_until(time, clocks) {
            clocks.add_wait(wait, context);
        }
    }

    /// Takes in the unknown time that has ended by then, and returns the next wait that has.
    #[inline]
    pub fn next_until(&mut self, time: Nanos, clocks: &mut Clocks) -> Option<&'a Wait> {
        let wait = self.waits.first().filter(|wait| wait.end <= time);
        let until = wait.map_or(time, |wait| wait.end);
        while let [unknown, rest @ ..] = self.unknown
            && unknown.time.end <= until
        {
            clocks.add_unknown(unknown.thread, unknown.time);
            self.unknown = rest;
        }
        self.waits = &self.waits[usize::from(wait.is_some())..];
        wait
    }
}
