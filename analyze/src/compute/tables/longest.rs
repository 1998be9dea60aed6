//! The longest single waits, and the longest stall.

use std::cmp::Reverse;

use offtrace_format::{Nanos, State};
use rustc_hash::FxHashMap;

use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::selection::Selection;
use crate::ingest::slice::{Cause, Wait, WaitKind};
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;
use crate::model::totals::Sum;
use crate::stacks::classify::reasons::ReasonIx;

#[derive(Default)]
pub struct Longest {
    /// The longest first, with their objects named.
    pub waits: Vec<Wait>,
    /// The waits that they were chosen from.
    pub total: Sum,
}

impl Longest {
    /// Returns the length below which no wait can get in any more.
    fn shorten(&mut self, limit: usize) -> Nanos {
        // Stable, and so quick on the part that is in order already.
        self.waits.sort_by_key(rank);
        let bar = self.waits.get(limit).map_or(Nanos::ZERO, Wait::length);
        self.waits.truncate(limit);
        bar
    }
}

fn rank(wait: &Wait) -> impl Ord + use<> {
    (Reverse(wait.length()), wait.start, wait.thread)
}

pub struct LongestReducer<'a> {
    catalog: &'a Catalog,
    selection: &'a Selection,
    limit: usize,
}

impl<'a> LongestReducer<'a> {
    pub fn new(analysis: &'a Analysis, limit: usize) -> Self {
        Self { catalog: analysis.catalog, selection: &analysis.selection, limit }
    }
}

impl Reducer for LongestReducer<'_> {
    type Part = Longest;
    type Output = Longest;

    fn part(&self, segment: &Segment) -> Longest {
        let (mut longest, mut bar) = (Longest::default(), Nanos::ZERO);
        for wait in self.selection.named_waits(segment, self.catalog) {
            longest.total.add(wait.length());
            longest.waits.extend((wait.length() >= bar).then_some(wait));
            if longest.waits.len() > self.limit.saturating_mul(2) {
                bar = longest.shorten(self.limit);
            }
        }
        longest
    }

    fn merge(&self, longest: &mut Longest, part: Longest) {
        longest.total += part.total;
        longest.waits.extend(part.waits);
        longest.shorten(self.limit);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Extremes {
    /// The longest wait that a program does not choose. Of others, the part on the run queue is one.
    pub stall: Option<Wait>,
    /// The longest that is not idle.
    pub wait: Option<Wait>,
}

pub struct ExtremesReducer<'a> {
    selection: &'a Selection,
    reasons: FxHashMap<WaitKind, ReasonIx>,
}

impl<'a> ExtremesReducer<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self {
            selection: &analysis.selection,
            reasons: analysis.by_kind(|kind| analysis.reason(kind)),
        }
    }
}

impl Reducer for ExtremesReducer<'_> {
    type Part = Extremes;
    type Output = Extremes;

    fn part(&self, segment: &Segment) -> Extremes {
        let mut extremes = Extremes::default();
        let (mut stall_bar, mut wait_bar) = (Nanos(1), Nanos::ZERO);
        for whole in &segment.slices.waits {
            if whole.length() < stall_bar.min(wait_bar) {
                continue;
            }
            let known = self.reasons.get(&whole.kind()).filter(|_| whole.cause == Cause::Slept);
            let reason = known.copied().unwrap_or(ReasonIx::CPU);
            let stalled = if is_stall(reason) { whole.length() } else { whole.end - whole.ready };
            if stalled < stall_bar && (whole.length() < wait_bar || reason == ReasonIx::IDLE) {
                continue;
            }
            let Some(wait) = self.selection.apply(whole, segment.window) else { continue };
            let reason = if wait.cause == Cause::Slept { reason } else { ReasonIx::CPU };
            let stall = if is_stall(reason) { Some(wait) } else { run_queue_part(&wait) };
            let found = Extremes { stall, wait: (reason != ReasonIx::IDLE).then_some(wait) };
            self.merge(&mut extremes, found);
            stall_bar = extremes.stall.map_or(stall_bar, |stall| stall.length());
            wait_bar = extremes.wait.map_or(wait_bar, |wait| wait.length());
        }
        extremes
    }

    fn merge(&self, extremes: &mut Extremes, other: Extremes) {
        extremes.stall = extremes.stall.into_iter().chain(other.stall).min_by_key(rank);
        extremes.wait = extremes.wait.into_iter().chain(other.wait).min_by_key(rank);
    }
}

/// A program does not choose to wait for these.
pub fn is_stall(reason: ReasonIx) -> bool {
    use ReasonIx as R;
    matches!(
        reason,
        R::LOCK
            | R::GIL
            | R::GC
            | R::DISK
            | R::PAGE_FAULT
            | R::MEMORY
            | R::STOPPED
            | R::CPU
            | R::THROTTLED
    )
}

fn run_queue_part(wait: &Wait) -> Option<Wait> {
    let is_cut_at_start = wait.is_cut_at_start && wait.ready == wait.start;
    let (cause, state) = (Cause::Queued, State::RUNNABLE);
    (wait.ready < wait.end).then_some(Wait {
        start: wait.ready,
        cause,
        state,
        is_cut_at_start,
        ..*wait
    })
}
