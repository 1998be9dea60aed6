//! What the slowest hundredth of a group's spans does that the usual ones do not.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::groups::Group;
use super::span::Span;
use crate::base::error::Error;
use crate::base::ids::PoolIx;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::path::hosts::each_path_across_hosts;
use crate::compute::path::shares::{Share, Shares};
use crate::compute::path::step::Part;
use crate::compute::path::subject::{Scope, Subject};
use crate::ingest::slice::WaitKind;

const MAX_USUAL: usize = 500;
const MAX_ROWS: usize = 20;

pub struct Excess {
    pub slow_count: u64,
    /// The mean length of the slowest hundredth, and of the spans around the median.
    pub slow: Nanos,
    pub usual: Nanos,
    /// How much longer each is in a slow span than in a usual one, with the span's own wait if it
    /// is another thread's. The largest is first.
    pub rows: Vec<(Share, Option<WaitKind>)>,
}

#[derive(Default)]
struct Sums {
    shares: Shares,
    own_waits: FxHashMap<(PoolIx, Part), WaitKind>,
}

/// One for each group.
pub fn excesses(
    analysis: &Analysis,
    context: &Context,
    pools: &Pools,
    groups: &[Group],
) -> Result<Vec<Excess>, Error> {
    // A thread that serves many requests at once is woken for all of them.
    let followed = groups.iter().enumerate().filter(|(_, group)| !group.is_inferred);
    let subjects = followed.flat_map(|(position, group)| {
        weighted(group).map(move |(Span { thread, time, .. }, weight)| {
            (Subject { scope: Scope::Span, thread, time }, (position, weight))
        })
    });
    let mut all = Vec::from_iter(groups.iter().map(|_| Sums::default()));
    each_path_across_hosts(
        analysis,
        context,
        subjects.collect(),
        |path, (position, weight): (usize, f64)| {
            let sums = &mut all[position];
            for (key @ &(thread, part), sum) in &path.sums {
                if is_selected(analysis, part) {
                    sums.shares.add(pools.of(thread), part, sum.time.0 as f64 * weight);
                }
                if let Some(&own) = path.own_waits.get(key).filter(|_| weight > 0.0) {
                    sums.own_waits.insert((pools.of(thread), Shares::told_apart(part)), own);
                }
            }
        },
    )?;
    let excess = |(group, sums): (&Group, Sums)| {
        let mut lengths = [0.0; 2];
        for (span, weight) in weighted(group) {
            lengths[usize::from(weight < 0.0)] += span.time.length().0 as f64 * weight.abs();
        }
        let [slow, usual] = lengths.map(|length| Nanos(length.round() as u64));
        let shares = sums.shares.ranked(analysis).into_iter().take_while(|it| it.nanos >= 0.5);
        let row = |share: Share| (share, sums.own_waits.get(&(share.pool, share.part)).copied());
        let rows = shares.take(MAX_ROWS).map(row).collect();
        Excess { slow_count: group.sum.count.div_ceil(100), slow, usual, rows }
    };
    Ok(groups.iter().zip(all).map(excess).collect())
}

/// The weights of the slow spans add up to 1, and those of the usual ones to -1.
fn weighted(group: &Group) -> impl Iterator<Item = (Span, f64)> {
    let Group { slowest, sample, sum, .. } = group;
    let slow_count = sum.count.div_ceil(100) as usize;
    // The sample stands in for those of the hundredth that were not kept.
    let kept = &slowest[..slow_count.min(slowest.len())];
    let in_sample = |rank: usize| (rank as f64 / sum.count as f64 * sample.len() as f64) as usize;
    let others = &sample[in_sample(kept.len())..in_sample(slow_count)];
    let own = 1.0 / if others.is_empty() { kept.len() } else { slow_count } as f64;
    let shared = (1.0 - own * kept.len() as f64) / others.len() as f64;
    let (middle, reach) = (sample.len() / 2, (sample.len() / 20).min(MAX_USUAL / 2));
    let usual = sample.get(middle - reach..=middle + reach).unwrap_or_default();
    let sets = [(kept, own), (others, shared), (usual, -1.0 / usual.len() as f64)];
    sets.into_iter().flat_map(|(spans, weight)| spans.iter().map(move |&span| (span, weight)))
}

fn is_selected(analysis: &Analysis, part: Part) -> bool {
    match part {
        Part::Blocked(kind, _) => analysis.selection.parts(kind).blocked,
        Part::Runnable(kind, _) => analysis.selection.parts(kind).runnable,
        Part::OnCpu | Part::Unknown => {
            let filter = analysis.filter;
            filter.states.is_empty() && filter.reasons.is_empty() && filter.focus.is_none()
        }
    }
}
