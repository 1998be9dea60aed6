//! Keeps the longest slices and the evidence of findings, and sums all others.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use super::axis::Axis;
use super::grid::Grid;
use super::tracks::{Category, Tracks};
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::selection::Selection;
use crate::compute::findings::finding::Stall;
use crate::compute::path::step::Part;
use crate::ingest::slice::Wait;
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;

/// Of waits that are not idle, and of all other slices.
const MAX_KEPT: [usize; 2] = [40_000, 30_000];

#[derive(Clone, Copy)]
pub struct Kept {
    pub thread: ThreadIx,
    /// On the axis.
    pub time: Interval,
    /// Where its runnable part begins. Any other slice has only the first part.
    pub ready: Nanos,
    pub lines: [Option<u32>; 2],
    pub wait: Option<Wait>,
    is_evidence: bool,
}

#[derive(Default)]
pub struct Slices {
    /// The waits that are not idle, and all other slices. The longest come first.
    pub kept: [Vec<Kept>; 2],
    /// Of each of the two, the longest that was summed on a thread's own track.
    pub longest_merged: [Nanos; 2],
    pub by_band: Grid,
    /// Each of its columns is one or more of the other's.
    pub by_line: Grid,
}

pub struct SlicesReducer<'a> {
    catalog: &'a Catalog,
    selection: &'a Selection,
    axis: &'a Axis,
    tracks: &'a Tracks,
    /// By thread.
    evidence: Vec<Stall>,
}

impl<'a> SlicesReducer<'a> {
    pub fn new(
        analysis: &'a Analysis,
        (axis, tracks): (&'a Axis, &'a Tracks),
        mut evidence: Vec<Stall>,
    ) -> Self {
        evidence.sort_unstable_by_key(|stall| stall.thread);
        Self { catalog: analysis.catalog, selection: &analysis.selection, axis, tracks, evidence }
    }

    /// A stall can be many retries, of which the first and the last are enough.
    #[inline]
    fn is_evidence(&self, wait: &Wait) -> bool {
        let own = &self.evidence[self.evidence.partition_point(|it| it.thread < wait.thread)..];
        let time = Interval { start: wait.start, end: wait.end };
        let mut own = own.iter().take_while(|stall| stall.thread == wait.thread);
        own.any(|it| time.contains(it.time.start) || time.contains(it.time.end - Nanos(1)))
    }

    #[inline]
    fn offer(&self, slices: &mut Slices, slice: Kept) {
        let is_idle = |line| Category::IDLE.contains(&self.tracks.category(line));
        let class = usize::from(slice.wait.is_none() || slice.lines[0].is_some_and(is_idle));
        let is_long = slice.time.length() >= slices.longest_merged[class] || slice.is_evidence;
        if !is_long || !self.tracks.has_own_track(slice.thread) {
            return self.sum(slices, &slice);
        }
        slices.kept[class].push(slice);
        if slices.kept[class].len() >= 2 * MAX_KEPT[class] {
            self.shorten(slices, class);
        }
    }

    fn shorten(&self, slices: &mut Slices, class: usize) {
        let kept = &mut slices.kept[class];
        kept.sort_by_key(|it| {
            (Reverse((it.is_evidence, it.time.length())), it.time.start, it.thread)
        });
        for slice in kept.split_off(kept.len().min(MAX_KEPT[class])) {
            let longest = &mut slices.longest_merged[class];
            *longest = slice.time.length().max(*longest);
            self.sum(slices, &slice);
        }
    }

    #[inline]
    fn sum(&self, slices: &mut Slices, &Kept { time, ready, lines, .. }: &Kept) {
        let parts = [Interval { end: ready, ..time }, Interval { start: ready, ..time }];
        for (line, time) in lines.into_iter().zip(parts) {
            let Some(line) = line else { continue };
            slices.by_band.add(self.tracks.lines[line as usize].band, time);
            slices.by_line.add(line, time);
        }
    }
}

impl Reducer for SlicesReducer<'_> {
    type Part = Slices;
    type Output = Slices;

    fn part(&self, segment: &Segment) -> Slices {
        let [by_band, by_line] = [(); 2].map(|()| Grid::new(self.axis.length));
        let mut slices = Slices { by_band, by_line, ..Slices::default() };
        let place = |time| self.axis.place(segment.recording, time);
        for wait in self.selection.named_waits(segment, self.catalog) {
            let line = |part: fn(_, _) -> Part, time: Interval| {
                (!time.is_empty())
                    .then(|| self.tracks.line(wait.thread, part(wait.kind(), None)))?
            };
            let slice = Kept {
                thread: wait.thread,
                time: place(Interval { start: wait.start, end: wait.end }),
                ready: place(wait.blocked()).end,
                lines: [line(Part::Blocked, wait.blocked()), line(Part::Runnable, wait.runnable())],
                wait: Some(wait),
                is_evidence: self.is_evidence(&wait),
            };
            self.offer(&mut slices, slice);
        }
        let runs = segment.slices.runs.iter().map(|run| (run.thread, run.time, Part::OnCpu));
        let lost = segment.slices.unknown.iter().map(|it| (it.thread, it.time, Part::Unknown));
        for (thread, time, part) in runs.chain(lost) {
            let (time, lines) =
                (place(time.within(segment.window)), [self.tracks.line(thread, part), None]);
            if !time.is_empty() && self.selection.has_thread(thread) {
                let slice =
                    Kept { thread, time, ready: time.end, lines, wait: None, is_evidence: false };
                self.offer(&mut slices, slice);
            }
        }
        slices
    }

    fn merge(&self, slices: &mut Slices, part: Slices) {
        slices.by_band.merge(part.by_band);
        slices.by_line.merge(part.by_line);
        for (class, kept) in part.kept.into_iter().enumerate() {
            let longest = &mut slices.longest_merged[class];
            *longest = part.longest_merged[class].max(*longest);
            slices.kept[class].extend(kept);
            self.shorten(slices, class);
        }
        slices.by_line.widen_to(&slices.by_band);
    }
}
