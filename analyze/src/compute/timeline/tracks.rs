//! Chooses the threads that get a track, and the stacks that are told apart on each.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};
use offtrace_format::Nanos;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::ids::{List, ThreadIx};
use crate::compute::common::activity::runnable_reason;
use crate::compute::common::analysis::Analysis;
use crate::compute::path::step::Part;
use crate::compute::profiles::profile::Profile;
use crate::model::totals::Sum;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_TRACKS: usize = 1000;
const MAX_STACK_LINES: usize = 25_000;

/// What the timeline colours by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    Running,
    Lost,
    Waiting(ReasonIx),
    /// The reason is that of an estimated stack.
    Estimated(ReasonIx),
}

impl Category {
    pub const IDLE: [Self; 2] = [Self::Waiting(ReasonIx::IDLE), Self::Estimated(ReasonIx::IDLE)];

    pub fn of(analysis: &Analysis, part: Part) -> Self {
        match part {
            Part::OnCpu => Self::Running,
            Part::Unknown => Self::Lost,
            Part::Runnable(kind, _) => Self::Waiting(runnable_reason(kind)),
            Part::Blocked(kind, _) if kind.is_estimated => Self::Estimated(analysis.reason(kind)),
            Part::Blocked(kind, _) => Self::Waiting(analysis.reason(kind)),
        }
    }
}

/// One track's time in one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// Its place among the [`Tracks::bands`].
    pub band: u32,
    /// `None` is all the stacks that have too little time for a line.
    pub part: Option<Part>,
}

pub struct Tracks {
    /// One more track follows them, for all other threads.
    pub threads: Vec<ThreadIx>,
    /// Each is one track's time in one category.
    pub bands: IndexSet<(u32, Category), FxBuildHasher>,
    /// Those of waits with the most time come first.
    pub lines: IndexSet<Line, FxBuildHasher>,
    track_of: List<ThreadIx, u32>,
    line_of: FxHashMap<(u32, Part), u32>,
}

impl Tracks {
    /// `profile` is by thread. The `witnesses` of findings come before all others.
    pub fn new(analysis: &Analysis, profile: &Profile, witnesses: &[ThreadIx]) -> Self {
        let threads = choose_threads(analysis, profile, witnesses);
        let others = threads.len() as u32;
        let mut track_of: List<_, _> = analysis.catalog.threads.values().map(|_| others).collect();
        (0..).zip(&threads).for_each(|(track, &thread)| track_of[thread] = track);

        let mut times = IndexMap::<_, Nanos, FxBuildHasher>::default();
        for (key, kind, sums) in profile.waits() {
            let parts = [Part::Blocked(kind, None), Part::Runnable(kind, None)];
            for (part, sum) in parts.into_iter().zip([sums.blocked, sums.runnable]) {
                if sum.time > Nanos::ZERO {
                    *times.entry((track_of[key.thread], part)).or_default() += sum.time;
                }
            }
        }
        times.sort_unstable_by(|a, one, b, other| other.cmp(one).then(a.cmp(b)));
        let (bands, lines, line_of) = Default::default();
        let mut tracks = Self { threads, bands, lines, track_of, line_of };
        for (rank, &(track, part)) in times.keys().enumerate() {
            tracks.add_line(analysis, (track, part), rank < MAX_STACK_LINES);
        }
        for key in (0..=others).flat_map(|track| [(track, Part::OnCpu), (track, Part::Unknown)]) {
            tracks.add_line(analysis, key, true);
        }
        tracks
    }

    #[inline]
    pub fn track(&self, thread: ThreadIx) -> u32 {
        self.track_of[thread]
    }

    #[inline]
    pub fn has_own_track(&self, thread: ThreadIx) -> bool {
        (self.track(thread) as usize) < self.threads.len()
    }

    #[inline]
    pub fn line(&self, thread: ThreadIx, part: Part) -> Option<u32> {
        self.line_of.get(&(self.track(thread), part)).copied()
    }

    #[inline]
    pub fn category(&self, line: u32) -> Category {
        self.bands[self.lines[line as usize].band as usize].1
    }

    fn add_line(&mut self, analysis: &Analysis, key @ (track, part): (u32, Part), is_own: bool) {
        let band = self.bands.insert_full((track, Category::of(analysis, part))).0 as u32;
        let line = self.lines.insert_full(Line { band, part: is_own.then_some(part) }).0;
        self.line_of.insert(key, line as u32);
    }
}

/// A thread that is parked shows nothing, however long it waits.
fn choose_threads(analysis: &Analysis, profile: &Profile, witnesses: &[ThreadIx]) -> Vec<ThreadIx> {
    let mut waits = FxHashMap::<ThreadIx, Sum>::default();
    for (key, kind, sums) in profile.waits() {
        let is_idle = analysis.reason(kind) == ReasonIx::IDLE;
        *waits.entry(key.thread).or_default() += if is_idle { sums.runnable } else { sums.whole };
    }
    let (threads, waits) =
        (&analysis.catalog.threads, |at| waits.get(&at).copied().unwrap_or_default());
    let selected = witnesses.iter().copied().filter(|&at| analysis.selection.has_thread(at));
    let mut chosen = IndexSet::<_, FxBuildHasher>::from_iter(selected);
    let mut all = Vec::from_iter(analysis.threads().map(|(at, _)| at));
    all.sort_by_cached_key(|&at| Reverse(waits(at).max));
    chosen.extend(all.iter().take(MAX_TRACKS / 2));
    all.sort_by_cached_key(|&at| Reverse(waits(at).time + threads[at].parts.on_cpu));
    chosen.extend(all.iter().take(MAX_TRACKS));
    let mut chosen = Vec::from_iter(chosen.into_iter().take(MAX_TRACKS));
    chosen.sort_unstable_by_key(|&at| (threads[at].process, at));
    chosen
}
