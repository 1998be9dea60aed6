//! One segment's waits by thread, with timed retries joined into stalls.

use offtrace_format::Nanos;
use offtrace_reasons::{Attempt, WakeSource, max_retry_run};
use rustc_hash::FxHashMap;

use super::context::{Context, Traits};
use crate::base::ids::{Position, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::slice::{Actor, Cause, Wait};
use crate::model::retries::Retries;
use crate::model::segment::Segment;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_PREEMPTIONS_BETWEEN_RETRIES: usize = 16;

/// A wait's position among those that end in the segment, then those that are unfinished, and then
/// the first and last retries that lie in other segments.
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
    elsewhere: Vec<&'a Wait>,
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
            elsewhere: Vec::new(),
        };
        slices.waits.iter().chain(&unfinished.waits).for_each(|wait| timelines.add(wait));
        segment.crossing_retries.iter().for_each(|retries| timelines.extend_stalls(retries));
        timelines
    }

    /// Gives the stalls at the segment's edges their first and last waits. A retry on a socket may
    /// ask another peer, which only its own segment tells.
    fn extend_stalls(&mut self, Retries { first, last, longest_run }: &'a Retries) {
        use ReasonIx as R;
        let is_one_stall = |traits: &&Traits| {
            matches!(traits.reason, R::LOCK | R::GIL | R::GC | R::CONDITION | R::SLEEP)
                && *longest_run <= max_retry_run(traits.reason)
        };
        let Some(traits) = self.context.traits(last.kind()).filter(is_one_stall) else { return };
        let is_among = |&at: &WaitIx| {
            self.traits(at).is_some() && (first.start..=last.start).contains(&self.wait(at).start)
        };
        let members = Vec::from_iter(
            self.threads[self.place(last.thread)].waits.iter().copied().filter(is_among),
        );
        let (Some(&own_first), Some(&own_last)) = (members.first(), members.last()) else { return };
        let mut add = |wait: &'a Wait, traits| {
            let at = self.firsts.len() as WaitIx;
            self.elsewhere.push(wait);
            self.traits.push(traits);
            self.firsts.push(at);
            self.lasts.push(at);
            at
        };
        let (start, end) = (add(first, None), add(last, Some(traits)));
        let start = if first.start < self.wait(own_first).start { start } else { own_first };
        let is_over_here = last.start == self.wait(own_last).start;
        self.traits[end as usize].take_if(|_| is_over_here);
        self.lasts[start as usize] = if is_over_here { own_last } else { end };
        members.into_iter().chain([end]).for_each(|at| self.firsts[at as usize] = start);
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
        if let Some(before) = before
            && self.is_retried(before, at, wait.start - self.wait(before).end - preempted)
            && !self.asks_another_peer(before, at)
        {
            first = self.firsts[before as usize];
            self.lasts[first as usize] = at;
        }
        self.firsts.push(first);
    }

    /// A resolver that has timed out on one name server goes on to the next, in the same place.
    fn asks_another_peer(&self, before: WaitIx, at: WaitIx) -> bool {
        let catalog = self.context.catalog;
        let peer = |at| {
            let socket = self.segment.socket(self.wait(at), catalog)?;
            Some(&catalog.sockets.get(socket).remote)
        };
        peer(before).is_some_and(|first| peer(at).is_some_and(|next| next != first))
    }

    #[inline]
    fn is_retried(&self, before: WaitIx, next: WaitIx, ran: Nanos) -> bool {
        self.traits(before).zip(self.traits(next)).is_some_and(|(own, next)| {
            let (woken_by, is_retry) =
                (wake_source(self.wait(before)), self.firsts[before as usize] != before);
            Attempt { reason: own.reason, woken_by, is_retry }.is_retried(
                next.reason,
                ran,
                own.signature == next.signature,
            )
        })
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
        own.get(at as usize).unwrap_or_else(|| {
            let at = at as usize - own.len();
            later.get(at).unwrap_or_else(|| self.elsewhere[at - later.len()])
        })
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

    #[inline]
    pub fn has_timed_out(&self, at: WaitIx) -> bool {
        wake_source(self.wait(at))
            .is_timeout(self.traits(at).map_or(ReasonIx::OTHER, |traits| traits.reason))
    }

    /// The last wait of its stall.
    #[inline]
    pub fn last_retry(&self, at: WaitIx) -> WaitIx {
        self.lasts[self.firsts[at as usize] as usize]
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

    /// The next time that its thread blocks in the segment.
    pub fn next_blocked(&self, at: WaitIx) -> Option<WaitIx> {
        let wait = self.wait(at);
        let waits = &self.threads[self.place(wait.thread)].waits;
        let later = &waits[waits.partition_point(|&other| self.wait(other).start <= wait.start)..];
        later.iter().copied().find(|&other| self.wait(other).cause == Cause::Slept)
    }

    /// The stall that the thread is in at that time, also between two of its retries.
    pub fn stall_at(&self, thread: ThreadIx, time: Nanos) -> Option<WaitIx> {
        let mut latest = self.before(thread, time).take(MAX_PREEMPTIONS_BETWEEN_RETRIES);
        latest.find(|&at| self.traits(at).is_some()).filter(|&at| time <= self.stall(at).end)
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

#[inline]
fn wake_source(wait: &Wait) -> WakeSource {
    match wait.actor {
        Some(Actor::Timer) => WakeSource::Timer,
        Some(Actor::HardInterrupt) => WakeSource::HardInterrupt,
        Some(_) => WakeSource::Other,
        None => WakeSource::Unrecorded,
    }
}
