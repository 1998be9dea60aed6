//! Where the selected waits lead: the heads of their chains, and the tree of the largest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::Load;
use super::handovers::Handovers;
use super::slices::OffCpuSlices;
use super::step::{Head, Step, Vocabulary};
use super::sweep::{ChainEnd, Times, WALKED, sweep};
use super::tree::{self, ChainTree, Root, TreeRow};
use super::walk::walk;
use crate::base::ids::Position;
use crate::compute::causes::context::Context;
use crate::compute::causes::segment_causes::SegmentCauses;
use crate::compute::causes::wakeups::Link;
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::selection::Selection;
use crate::compute::profiles::profile::Profile;
use crate::ingest::slice::Wait;
use crate::model::segment::Segment;
use crate::stacks::classify::reasons::ReasonIx;

/// The groups of a [`Load`]: all waits, and those that are walked.
const ALL: usize = 0;

#[derive(Clone, Copy, Debug)]
pub struct HeadRow {
    pub head: Head,
    /// The last step before it.
    pub step: Step,
    pub time: Nanos,
    /// The time for which that step's stack is estimated.
    pub estimated: Nanos,
}

pub struct Why {
    pub total: Nanos,
    /// The largest first. They add up to the total.
    pub heads: Vec<HeadRow>,
    pub tree: Vec<TreeRow>,
    /// The times below the tree's first steps are not exact.
    pub is_tree_sampled: bool,
}

#[derive(Default)]
pub struct Chains {
    ends: FxHashMap<ChainEnd, Times>,
    tree: ChainTree,
}

pub struct ChainsReducer<'a> {
    context: Context<'a>,
    selection: &'a Selection,
    /// The first steps of all selected waits, the largest first.
    roots: Vec<Root>,
    /// Those of them that are walked.
    walked: FxHashSet<Step>,
    /// By signature: one of those has it. It spares most waits the look-up.
    is_special: Vec<bool>,
}

impl<'a> ChainsReducer<'a> {
    pub fn new(analysis: &'a Analysis<'a>, vocabulary: &'a Vocabulary, profile: &Profile) -> Self {
        let roots = roots(analysis, vocabulary, profile);
        let listed = &roots[..tree::listed_count(&roots, total(&roots))];
        let (walked, mut is_special) =
            (FxHashSet::from_iter(listed.iter().map(|of| of.0)), Vec::new());
        for step in &walked {
            if let Step::Blocked(_, signature) = step {
                is_special.resize(is_special.len().max(signature.get() + 1), false);
                is_special[signature.get()] = true;
            }
        }
        let context = Context::new(analysis, vocabulary);
        Self { context, selection: &analysis.selection, roots, walked, is_special }
    }

    pub fn why(&self, chains: &Chains) -> Why {
        let queued = self.roots.iter().filter_map(|&(step, time, _)| match step {
            Step::Busy(_, head) => Some(((head, step, false), time)),
            _ => None,
        });
        let total = total(&self.roots);
        Why {
            total,
            heads: heads(chains.ends.iter().map(|(&end, times)| (end, times[ALL])).chain(queued)),
            tree: chains.tree.rows(&self.roots, total),
            is_tree_sampled: chains.tree.is_sampled,
        }
    }

    #[inline]
    fn load_of(&self, wait: &Wait, link: &Link, segment: &Segment) -> Load {
        let is_special = matches!(link.step, Step::Blocked(_, signature)
            if self.is_special.get(signature.get()) == Some(&true));
        let mut load = Load::default();
        load.0[WALKED] = u32::from(is_special && self.walked.contains(&link.step));
        load.0[ALL] = u32::from(is_followed(link.reason, self.selection));
        let is_selected = || {
            self.selection.candidate(wait, segment.window).is_some()
                && self.selection.parts(wait.kind()).blocked
        };
        if load != Load::default() && is_selected() { load } else { Load::default() }
    }
}

impl Reducer for ChainsReducer<'_> {
    type Part = Chains;
    type Output = Chains;

    fn part(&self, segment: &Segment) -> Chains {
        if self.roots.is_empty() {
            return Chains::default();
        }
        let causes = SegmentCauses::new(&self.context, segment);
        let handovers = Handovers::of(&causes);
        let all = OffCpuSlices::new(&causes.timelines, &handovers);
        let swept = sweep(&self.context.graph, all, |wait, link| self.load_of(wait, link, segment));
        Chains {
            tree: walk(&self.context.graph, all, &swept),
            ends: swept.ends.into_iter().collect(),
        }
    }

    fn merge(&self, chains: &mut Chains, part: Chains) {
        chains.tree.absorb(&part.tree);
        for (end, times) in part.ends.into_iter().filter(|(_, times)| *times != Times::default()) {
            let sums = chains.ends.entry(end).or_default();
            sums.iter_mut().zip(times).for_each(|(sum, time)| *sum += time);
        }
    }
}

/// Idle waits are left out unless `--reason` names them.
#[inline]
fn is_followed(reason: ReasonIx, selection: &Selection) -> bool {
    reason != ReasonIx::IDLE || selection.asks_for(reason)
}

fn roots(analysis: &Analysis, vocabulary: &Vocabulary, profile: &Profile) -> Vec<Root> {
    let mut times = FxHashMap::<Step, (Nanos, Nanos)>::default();
    let mut add = |step, time, estimated| {
        let sums = times.entry(step).or_default();
        *sums = (sums.0 + time, sums.1 + estimated);
    };
    for (key, kind, sums) in profile.waits() {
        let name = vocabulary.threads[key.thread];
        add(Step::Busy(name, Head::RunQueue), sums.runnable.time, Nanos::ZERO);
        if let Some(&signature) = vocabulary.kinds.get(&kind)
            && is_followed(vocabulary.signature(signature).reason, &analysis.selection)
        {
            add(
                Step::Blocked(name, signature),
                sums.blocked.time,
                key.estimated(sums.blocked.time),
            );
        }
    }
    let roots = times.into_iter().map(|(step, (time, estimated))| (step, time, estimated));
    let mut roots: Vec<Root> = roots.filter(|&(_, time, _)| time > Nanos::ZERO).collect();
    tree::sort(&mut roots);
    roots
}

fn total(roots: &[Root]) -> Nanos {
    roots.iter().map(|&(_, time, _)| time).sum()
}

fn heads(ends: impl Iterator<Item = (ChainEnd, Nanos)>) -> Vec<HeadRow> {
    let mut heads = BTreeMap::new();
    for ((head, step, is_estimated), time) in ends.filter(|&(_, time)| time > Nanos::ZERO) {
        let empty = HeadRow { head, step, time: Nanos::ZERO, estimated: Nanos::ZERO };
        let row = heads.entry((head, step)).or_insert(empty);
        row.time += time;
        row.estimated += if is_estimated { time } else { Nanos::ZERO };
    }
    let mut heads = Vec::from_iter(heads.into_values());
    heads.sort_by_key(|row| Reverse(row.time));
    heads
}
