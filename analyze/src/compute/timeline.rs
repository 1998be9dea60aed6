//! What the most active threads did when, in a fixed number of columns however long the recording.

use std::cmp::Reverse;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::activity::runnable_reason;
use super::analysis::{Analysis, Reducer};
use super::profile::Profile;
use super::selection::Selection;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::ingest::slice::{Slice, WaitKind};
use crate::model::segment::Segment;
use crate::stacks::classify::reasons::ReasonIx;

pub const COLUMNS: usize = 600;
const MAX_TRACKS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    Running,
    Lost,
    NoStack,
    Waiting(ReasonIx),
    /// The reason is that of an estimated stack.
    Estimated(ReasonIx),
}

/// For each thread and column, the time of each category.
pub type Cells = FxHashMap<(ThreadIx, usize), Vec<(Category, Nanos)>>;

pub struct TimelineReducer<'a> {
    selection: &'a Selection,
    categories: FxHashMap<WaitKind, Category>,
    /// The threads that are shown, each with the start of its first column on its own clock.
    pub tracks: IndexMap<ThreadIx, Nanos, FxBuildHasher>,
    /// The width of a column. Every recording begins at the left edge.
    pub step: Nanos,
}

impl<'a> TimelineReducer<'a> {
    /// `profile` is by thread.
    pub fn new(analysis: &'a Analysis, profile: &Profile) -> Self {
        // A thread that is parked shows nothing, however long it waits.
        let mut waits = FxHashMap::<ThreadIx, u64>::default();
        for (key, _, sums) in
            profile.waits().filter(|&(_, kind, _)| analysis.reason(kind) != ReasonIx::IDLE)
        {
            *waits.entry(key.thread).or_default() += sums.whole.count;
        }
        let mut threads = Vec::from_iter(analysis.threads());
        threads.sort_by_key(|(at, thread)| Reverse((waits.get(at).copied(), thread.parts.on_cpu)));
        threads.truncate(MAX_TRACKS);
        threads.sort_by_key(|&(at, thread)| (thread.process, at));

        let catalog = analysis.catalog;
        let longest = catalog.recordings.values().map(|of| of.analyzed().length()).max();
        Self {
            selection: &analysis.selection,
            categories: analysis.by_kind(|kind| match kind.stack {
                None => Category::NoStack,
                Some(_) if kind.is_estimated => Category::Estimated(analysis.reason(kind)),
                Some(_) => Category::Waiting(analysis.reason(kind)),
            }),
            tracks: threads
                .iter()
                .map(|&(at, _)| (at, catalog.recording_of(at).analyzed().start))
                .collect(),
            step: Nanos(longest.unwrap_or_default().0.div_ceil(COLUMNS as u64).max(1)),
        }
    }

    fn paint(&self, cells: &mut Cells, thread: ThreadIx, time: Interval, category: Category) {
        let Some(&origin) = self.tracks.get(&thread) else { return };
        for column in ((time.start - origin).0 / self.step.0) as usize..COLUMNS {
            let start = origin + Nanos(self.step.0.saturating_mul(column as u64));
            match time.within(Interval { start, end: start + self.step }).length() {
                Nanos::ZERO => break,
                length => add(cells.entry((thread, column)).or_default(), category, length),
            }
        }
    }
}

impl Reducer for TimelineReducer<'_> {
    type Part = Cells;
    type Output = Cells;

    fn part(&self, segment: &Segment) -> Cells {
        let mut cells = Cells::default();
        for slice in self.selection.slices(segment) {
            match slice {
                Slice::Wait(wait) => {
                    let blocked = self.categories.get(&wait.kind()).unwrap_or(&Category::NoStack);
                    self.paint(&mut cells, wait.thread, wait.blocked(), *blocked);
                    self.paint(
                        &mut cells,
                        wait.thread,
                        wait.runnable(),
                        Category::Waiting(runnable_reason(wait.kind())),
                    );
                }
                Slice::Run(run) => self.paint(&mut cells, run.thread, run.time, Category::Running),
                Slice::Unknown(lost, _) => {
                    self.paint(&mut cells, lost.thread, lost.time, Category::Lost)
                }
            }
        }
        cells
    }

    fn merge(&self, cells: &mut Cells, part: Cells) {
        for (place, times) in part {
            let cell = cells.entry(place).or_default();
            times.into_iter().for_each(|(category, time)| add(cell, category, time));
        }
    }
}

fn add(cell: &mut Vec<(Category, Nanos)>, category: Category, time: Nanos) {
    match cell.iter_mut().find(|(known, _)| *known == category) {
        Some((_, sum)) => *sum += time,
        None => cell.push((category, time)),
    }
}
