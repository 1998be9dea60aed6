//! The time blocked on locks, by who held them.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::profile::{FacetValue, Key, Profile};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::causes::locks::Tenure;
use crate::compute::causes::segment_causes::SegmentCauses;
use crate::compute::causes::timelines::WaitIx;
use crate::compute::common::analysis::Reducer;
use crate::compute::common::selection::Selection;
use crate::ingest::slice::Actor;
use crate::model::segment::Segment;
use crate::model::totals::{Sum, Sums};

/// A wait behind more holders than this is shared out among a sample of them.
const MAX_PIECES: u64 = 32;

/// The holders during `time` of a wait for a lock, from the last back, each with its length.
fn tenures(
    causes: &SegmentCauses,
    at: WaitIx,
    time: Interval,
) -> impl Iterator<Item = (Nanos, Tenure)> {
    let (mut end, shortest) = (time.end, Nanos(time.length().0.div_ceil(MAX_PIECES)));
    std::iter::from_fn(move || {
        let tenure = (end > time.start).then(|| causes.tenure(at, end))??;
        let start = tenure.since.min(end - shortest).max(time.start);
        Some((std::mem::replace(&mut end, start) - start, tenure))
    })
}

/// The one that a wait was behind for the longest stretch of `time`.
pub fn main_holder(causes: &SegmentCauses, at: WaitIx, time: Interval) -> Option<Actor> {
    tenures(causes, at, time).max_by_key(|&(length, _)| length)?.1.holder
}

pub struct HoldersReducer<'a> {
    pub context: &'a Context<'a>,
    pub selection: &'a Selection,
}

impl Reducer for HoldersReducer<'_> {
    type Part = FxHashMap<Key, Sum>;
    type Output = Profile;

    fn part(&self, segment: &Segment) -> Self::Part {
        let (causes, mut rows) = (SegmentCauses::new(self.context, segment), Self::Part::default());
        for at in 0..causes.timelines.len() {
            let wait = causes.timelines.wait(at);
            let Some(selected) = self.selection.candidate(wait, segment.window) else { continue };
            let (whole, kind) = (selected.blocked(), wait.kind());
            let time = whole.within(segment.time);
            let mut longest = (Nanos::ZERO, None);
            for (length, tenure) in
                tenures(&causes, at, time).take_while(|_| self.selection.parts(kind).blocked)
            {
                let facet = tenure.holder.map(|holder| FacetValue::Holder(holder, tenure.is_seen));
                let key = Key::of_wait(wait.thread, kind, facet);
                *rows.entry(key).or_default() += Sum { time: length, count: 0, max: length };
                longest = std::cmp::max_by_key(longest, (length, Some(key)), |piece| piece.0);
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
