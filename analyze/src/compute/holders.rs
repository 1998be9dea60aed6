//! The time blocked on locks, by who held them.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::analysis::Reducer;
use super::causes::context::Context;
use super::causes::scene::Scene;
use super::profile::{FacetValue, Key, Profile};
use super::selection::Selection;
use crate::model::segment::Segment;
use crate::model::totals::{Sum, Sums};

/// A wait behind more holders than this is shared out among a sample of them.
const MAX_PIECES: u64 = 32;

pub struct HoldersReducer<'a> {
    pub context: &'a Context<'a>,
    pub selection: &'a Selection,
}

impl Reducer for HoldersReducer<'_> {
    type Part = FxHashMap<Key, Sum>;
    type Output = Profile;

    fn part(&self, segment: &Segment) -> Self::Part {
        let (scene, mut rows) = (Scene::new(self.context, segment), Self::Part::default());
        for at in 0..scene.timelines.len() {
            let wait = scene.timelines.wait(at);
            let Some(selected) = self.selection.candidate(wait, segment.window) else { continue };
            let (whole, kind) = (selected.blocked(), wait.kind());
            let time = whole.within(segment.time);
            let mut end = if self.selection.parts(kind).blocked { time.end } else { time.start };
            let mut longest = (Nanos::ZERO, None);
            while end > time.start
                && let Some(tenure) = scene.tenure(at, end)
            {
                let shortest = Nanos(time.length().0.div_ceil(MAX_PIECES));
                let start = tenure.since.min(end - shortest).max(time.start);
                let facet = tenure.holder.map(|holder| FacetValue::Holder(holder, tenure.is_seen));
                let key = Key::of_wait(wait.thread, kind, facet);
                *rows.entry(key).or_default() +=
                    Sum { time: end - start, count: 0, max: end - start };
                longest = std::cmp::max_by_key(longest, (end - start, Some(key)), |piece| piece.0);
                end = start;
            }
            // It counts once, for the holder that it waited for longest.
            if let Some(key) = longest.1.filter(|_| time.end == whole.end) {
                rows.entry(key).or_default().count += 1;
            }
        }
        rows
    }

    fn merge(&self, profile: &mut Profile, rows: Self::Part) {
        for (key, sum) in rows {
            profile.add(key, Sums { whole: sum, blocked: sum, ..Sums::default() });
        }
    }
}
