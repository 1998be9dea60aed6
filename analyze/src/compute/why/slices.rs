//! The slices of one segment in which threads did not run, and whom each was for.

use offtrace_format::Nanos;

use super::handovers::{Handovers, Stretch};
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::causes::timelines::Timelines;
use crate::compute::causes::wakeups::{Link, WakeGraph};
use crate::ingest::slice::Wait;
use crate::model::segment::Segment;

/// A slice in which a thread did not run, clipped to one segment and the window.
#[derive(Clone, Copy)]
pub struct OffCpu<'a> {
    pub thread: ThreadIx,
    pub time: Interval,
    /// The end of its blocked part.
    pub ready: Nanos,
    /// `None` is unknown time.
    pub wait: Option<&'a Wait>,
}

/// All of those that overlap a segment, by position.
#[derive(Clone, Copy)]
pub struct OffCpuSlices<'a> {
    pub segment: &'a Segment,
    pub bounds: Interval,
    timelines: &'a Timelines<'a>,
    handovers: &'a Handovers,
}

impl<'a> OffCpuSlices<'a> {
    pub fn new(timelines: &'a Timelines, handovers: &'a Handovers) -> Self {
        Self { segment: timelines.segment, bounds: timelines.bounds(), timelines, handovers }
    }

    /// What a wait was for just before `time`, and since when. A timed retry is put down to what
    /// ended the last.
    #[inline(always)]
    pub fn link(
        &self,
        graph: &WakeGraph,
        position: u32,
        wait: &Wait,
        time: Nanos,
    ) -> Option<(Link, Nanos)> {
        let link = graph.link(wait, self.timelines.wait(self.timelines.last_retry(position)))?;
        Some(match self.handovers.at(position, time) {
            Some(Stretch { since, ending }) => (Link { ending, ..link }, since),
            None => (link, Nanos::ZERO),
        })
    }

    #[inline]
    pub fn get(&self, position: u32) -> OffCpu<'a> {
        let Segment { slices, unfinished, .. } = self.segment;
        let mut position = position as usize;
        for waits in [&slices.waits, &unfinished.waits] {
            if let Some(wait) = waits.get(position) {
                let time = Interval { start: wait.start, end: wait.end }.within(self.bounds);
                let ready = wait.ready.max(time.start).min(time.end);
                return OffCpu { thread: wait.thread, time, ready, wait: Some(wait) };
            }
            position -= waits.len();
        }
        let unknown = slices.unknown.get(position);
        let unknown =
            unknown.unwrap_or_else(|| &unfinished.unknown[position - slices.unknown.len()]);
        let time = unknown.time.within(self.bounds);
        OffCpu { thread: unknown.thread, time, ready: time.start, wait: None }
    }

    /// Their positions, the last to end first.
    pub fn backward(self) -> impl Iterator<Item = u32> {
        let Segment { slices, unfinished, .. } = self.segment;
        let first_unknown = slices.waits.len() + unfinished.waits.len();
        let later_unknown = first_unknown + slices.unknown.len();
        let unfinished = (slices.waits.len()..first_unknown)
            .chain(later_unknown..later_unknown + unfinished.unknown.len());
        let (mut waits, mut unknown) = (&slices.waits[..], &slices.unknown[..]);
        let finished = std::iter::from_fn(move || {
            if unknown
                .last()
                .is_some_and(|last| waits.last().is_none_or(|wait| wait.end < last.time.end))
            {
                unknown.split_off_last().map(|_| first_unknown + unknown.len())
            } else {
                waits.split_off_last().map(|_| waits.len())
            }
        });
        unfinished.chain(finished).map(|position| position as u32)
    }
}
