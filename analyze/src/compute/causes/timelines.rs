//! One segment's waits by thread, with timed retries joined into stalls.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::context::{Context, Traits};
use crate::base::ids::{Position, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::slice::{Actor, Cause, Wait};
use crate::model::segment::Segment;
use crate::stacks::classify::reasons::ReasonIx;

/// A thread that runs for longer between two waits has done more than try again.
pub const MAX_RETRY_RUN: Nanos = Nanos(200_000);
/// A thread that times out on the GIL only asks again, so an interrupt or the hypervisor took the
/// rest. Had it got the GIL after all, it would have kept it for Python's switch interval.
const MAX_GIL_RETRY_RUN: Nanos = Nanos::from_millis(4);

/// A wait's position among those that end in the segment, and then those that are unfinished.
pub type WaitIx = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doing {
    Running,
    Runnable(WaitIx),
    Blocked(WaitIx),
    Lost,
    Unborn,
}

#[derive(Default)]
struct Timeline {
    waits: Vec<WaitIx>,
    last_blocked: Option<WaitIx>,
    /// How long it has been preempted since then.
    preempted: Nanos,
}

pub struct Timelines<'a> {
    pub context: &'a Context<'a>,
    pub segment: &'a Segment,
    /// For each thread of the model, its place in `threads`. The first place is empty.
    places: Vec<u32>,
    threads: Vec<Timeline>,
    lost: FxHashMap<ThreadIx, Vec<Interval>>,
    traits: Vec<Option<&'a Traits>>,
    /// For each wait, the first of its stall; and for that, the last.
    firsts: Vec<WaitIx>,
    lasts: Vec<WaitIx>,
}

impl<'a> Timelines<'a> {
    pub fn new(context: &'a Context<'a>, segment: &'a Segment) -> Self {
        let Segment { slices, unfinished, .. } = segment;
        let count = slices.waits.len() + unfinished.waits.len();
        let mut lost = FxHashMap::<ThreadIx, Vec<Interval>>::default();
        for unknown in slices.unknown.iter().chain(&unfinished.unknown) {
            lost.entry(unknown.thread).or_default().push(unknown.time);
        }
        lost.values_mut().for_each(|times| times.sort_unstable_by_key(|time| time.start));
        let mut timelines = Self {
            context,
            segment,
            places: vec![0; context.catalog.threads.len()],
            threads: vec![Timeline::default()],
            lost,
            traits: Vec::with_capacity(count),
            firsts: Vec::with_capacity(count),
            lasts: (0..count as WaitIx).collect(),
        };
        slices.waits.iter().chain(&unfinished.waits).for_each(|wait| timelines.add(wait));
        timelines
    }

    #[inline]
    fn add(&mut self, wait: &Wait) {
        let (at, place) = (self.firsts.len() as WaitIx, &mut self.places[wait.thread.get()]);
        if *place == 0 {
            *place = self.threads.len() as u32;
            self.threads.push(Timeline::default());
        }
        let (place, mut first) = (*place as usize, at);
        let timeline = &mut self.threads[place];
        timeline.waits.push(at);
        if wait.cause != Cause::Slept {
            timeline.preempted += wait.length();
            self.traits.push(None);
            return self.firsts.push(at);
        }
        let (before, preempted) =
            (timeline.last_blocked.replace(at), std::mem::take(&mut timeline.preempted));
        self.traits.push(self.context.traits(wait.kind()));
        // Amid retries, a wait whose wake-up was not recorded has timed out like the others.
        let is_amid_retries =
            |at: WaitIx| self.wait(at).actor.is_none() && self.firsts[at as usize] != at;
        if let Some(before) = before
            && (self.has_timed_out(before) || is_amid_retries(before))
            && wait.start - self.wait(before).end - preempted <= self.max_retry_run(at)
            && self.are_alike(before, at)
        {
            first = self.firsts[before as usize];
            self.lasts[first as usize] = at;
        }
        self.firsts.push(first);
    }

    #[inline]
    fn max_retry_run(&self, at: WaitIx) -> Nanos {
        let is_gil = self.traits(at).is_some_and(|traits| traits.reason == ReasonIx::GIL);
        if is_gil { MAX_GIL_RETRY_RUN } else { MAX_RETRY_RUN }
    }

    pub fn len(&self) -> WaitIx {
        self.firsts.len() as WaitIx
    }

    /// What of the segment lies in the window.
    pub fn bounds(&self) -> Interval {
        self.segment.time.within(self.segment.window)
    }

    #[inline]
    pub fn wait(&self, at: WaitIx) -> &'a Wait {
        let (own, later) = (&self.segment.slices.waits, &self.segment.unfinished.waits);
        own.get(at as usize).unwrap_or_else(|| &later[at as usize - own.len()])
    }

    #[inline]
    pub fn traits(&self, at: WaitIx) -> Option<&'a Traits> {
        self.traits[at as usize]
    }

    /// Numbers the segment's threads from 1. All others have 0.
    #[inline]
    pub fn place(&self, thread: ThreadIx) -> usize {
        self.places[thread.get()] as usize
    }

    pub fn place_count(&self) -> usize {
        self.threads.len()
    }

    /// Both are blocked in the same place. The GIL is one place, wherever it is asked for.
    #[inline]
    pub fn are_alike(&self, one: WaitIx, other: WaitIx) -> bool {
        self.traits(one).zip(self.traits(other)).is_some_and(|(one, other)| {
            one.signature == other.signature || [one.reason, other.reason] == [ReasonIx::GIL; 2]
        })
    }

    /// Older traces show a timeout only as a hardware interrupt, which ends little else.
    #[inline]
    pub fn has_timed_out(&self, at: WaitIx) -> bool {
        use ReasonIx as R;
        match self.wait(at).actor {
            Some(Actor::Timer) => true,
            Some(Actor::HardInterrupt) => self.traits(at).is_some_and(|traits| {
                matches!(traits.reason, R::LOCK | R::GIL | R::CONDITION | R::SLEEP | R::POLL)
            }),
            _ => false,
        }
    }

    /// The last wait of its stall.
    #[inline]
    pub fn last_retry(&self, at: WaitIx) -> WaitIx {
        self.lasts[self.firsts[at as usize] as usize]
    }

    pub fn into_last_retries(mut self) -> Vec<WaitIx> {
        self.firsts.iter_mut().for_each(|first| *first = self.lasts[*first as usize]);
        self.firsts
    }

    /// From the start of its stall to the last wake-up.
    #[inline]
    pub fn stall(&self, at: WaitIx) -> Interval {
        let start = self.wait(self.firsts[at as usize]).start;
        Interval { start, end: self.wait(self.last_retry(at)).ready }
    }

    /// It is the last time that its thread blocks in the segment.
    #[inline]
    pub fn is_final(&self, at: WaitIx) -> bool {
        self.threads[self.place(self.wait(at).thread)].last_blocked == Some(at)
    }

    /// The thread's waits that began before `time`, the last first.
    pub fn before(&self, thread: ThreadIx, time: Nanos) -> impl Iterator<Item = WaitIx> {
        let waits = &self.threads[self.place(thread)].waits;
        waits[..waits.partition_point(|&at| self.wait(at).start < time)].iter().rev().copied()
    }

    /// What a thread was doing, and since when. That can be earlier than the segment.
    pub fn doing(&self, thread: ThreadIx, time: Nanos) -> (Doing, Nanos) {
        let mut since = self.context.catalog.threads[thread].observed.start;
        if time <= since {
            return (Doing::Unborn, Nanos::ZERO);
        }
        if let Some(at) = self.before(thread, time).next() {
            match self.wait(at) {
                wait if time <= wait.ready => return (Doing::Blocked(at), wait.start),
                wait if time <= wait.end => return (Doing::Runnable(at), wait.ready),
                wait => since = since.max(wait.end),
            }
        }
        let lost = self.lost.get(&thread).map_or(&[][..], Vec::as_slice);
        match lost[..lost.partition_point(|lost| lost.start < time)].last() {
            Some(lost) if time <= lost.end => (Doing::Lost, lost.start),
            Some(lost) => (Doing::Running, since.max(lost.end)),
            None => (Doing::Running, since),
        }
    }
}
