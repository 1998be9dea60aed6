//! The chains of wakers, merged where they look alike.

use std::cmp::Reverse;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::step::Step;
use crate::base::ids::{List, NodeIx};
use crate::base::words::share;

/// Smaller branches are summed into one row.
pub const MIN_SHARE: f64 = 0.01;
pub const MAX_NODES: usize = 1 << 17;
/// What lies deeper is among the smaller branches.
const MAX_DEPTH: usize = 64;

struct Node {
    parent: Option<NodeIx>,
    step: Step,
    depth: usize,
    /// Of the chains that end here, or whose rest is not kept.
    own: Nanos,
    /// The time for which this step's stack is estimated.
    estimated: Nanos,
}

#[derive(Default)]
pub struct ChainTree {
    /// Each comes after its parent.
    nodes: List<NodeIx, Node>,
    /// Where a step leads from a node: to a child, or back up to where it was made before.
    moves: FxHashMap<(Option<NodeIx>, Step), NodeIx>,
    /// Some of its times below the first steps come from samples.
    pub is_sampled: bool,
}

pub struct TreeRow {
    pub depth: usize,
    pub time: Nanos,
    pub estimated: Nanos,
    /// `None` stands for the siblings that are too small to list.
    pub step: Option<Step>,
}

/// A chain's first step, with its time and what of that has an estimated stack.
pub type Root = (Step, Nanos, Nanos);

impl ChainTree {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// A hop that its chain has made already is folded into the first one, as in a lock's queue.
    /// `None` if the chain is too long to show.
    pub fn follow(&mut self, parent: Option<NodeIx>, step: Step) -> Option<NodeIx> {
        if let Some(&known) = self.moves.get(&(parent, step)) {
            return Some(known);
        }
        let mut ancestors = std::iter::successors(parent, |&node| self.nodes[node].parent);
        let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
        let node = match ancestors.find(|&node| self.nodes[node].step == step) {
            Some(repeated) => repeated,
            None if depth > MAX_DEPTH => return None,
            None => self.nodes.push(Node {
                parent,
                step,
                depth,
                own: Nanos::ZERO,
                estimated: Nanos::ZERO,
            }),
        };
        self.moves.insert((parent, step), node);
        Some(node)
    }

    pub fn book(&mut self, node: NodeIx, time: Nanos) {
        self.nodes[node].own += time;
    }

    /// A folded hop is not counted a second time.
    pub fn book_estimated(&mut self, from: NodeIx, node: NodeIx, time: Nanos) {
        if self.nodes[node].parent == Some(from) {
            self.nodes[node].estimated += time;
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.add_branches(other, Nanos::ZERO);
        if self.len() > MAX_NODES {
            let whole = Self { is_sampled: true, ..std::mem::take(self) };
            let mut times = Vec::from_iter(whole.times().values().copied());
            let bar = *times.select_nth_unstable_by_key(MAX_NODES / 2, |&time| Reverse(time)).1;
            self.add_branches(&whole, bar);
        }
    }

    /// The time of a branch that is not above `bar` goes to its parent.
    fn add_branches(&mut self, other: &Self, bar: Nanos) {
        self.is_sampled |= other.is_sampled;
        let (times, mut same) = (other.times(), List::<NodeIx, Option<NodeIx>>::default());
        for (at, node) in other.nodes.iter() {
            let parent = node.parent.and_then(|parent| same[parent]);
            let is_kept = times[at] > bar && parent.is_some() == node.parent.is_some();
            let own = is_kept.then(|| self.follow(parent, node.step)).flatten();
            same.push(own);
            match (own, parent) {
                (Some(own), _) => {
                    self.nodes[own].own += node.own;
                    self.nodes[own].estimated += node.estimated;
                }
                (None, Some(parent)) => self.book(parent, times[at]),
                (None, None) => {}
            }
        }
    }

    /// Of each node with all below it.
    fn times(&self) -> List<NodeIx, Nanos> {
        let mut times: List<NodeIx, Nanos> = self.nodes.values().map(|node| node.own).collect();
        for (at, parent) in
            self.nodes.iter().rev().filter_map(|(at, node)| Some((at, node.parent?)))
        {
            times[parent] = times[parent] + times[at];
        }
        times
    }

    /// `roots` are all first steps, the largest first, and `total` is their sum.
    pub fn rows(&self, roots: &[Root], total: Nanos) -> Vec<TreeRow> {
        let (times, mut children) = (self.times(), FxHashMap::<NodeIx, Vec<Root>>::default());
        for (at, node) in self.nodes.iter().filter(|&(at, _)| times[at] > Nanos::ZERO) {
            let branch = (node.step, times[at], node.estimated.min(times[at]));
            node.parent
                .into_iter()
                .for_each(|parent| children.entry(parent).or_default().push(branch));
        }
        children.values_mut().for_each(|branches| sort(branches));
        let mut rows = Vec::new();
        self.list((None, total), roots, &children, total, &mut rows);
        rows
    }

    fn list(
        &self,
        (parent, time): (Option<NodeIx>, Nanos),
        branches: &[Root],
        children: &FxHashMap<NodeIx, Vec<Root>>,
        total: Nanos,
        rows: &mut Vec<TreeRow>,
    ) {
        let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
        let (listed, smaller) = branches.split_at(listed_count(branches, total));
        for &(step, time, estimated) in listed {
            rows.push(TreeRow { depth, time, estimated, step: Some(step) });
            if let (Step::Blocked(..), Some(&node)) = (step, self.moves.get(&(parent, step))) {
                let below = children.get(&node).map_or(&[][..], Vec::as_slice);
                self.list((Some(node), time), below, children, total, rows);
            }
        }
        let rest = time - listed.iter().map(|&(_, time, _)| time).sum();
        if rest > Nanos::ZERO {
            let estimated = smaller.iter().map(|&(.., estimated)| estimated).sum();
            rows.push(TreeRow { depth, time: rest, estimated, step: None });
        }
    }
}

/// The largest first.
pub fn sort(branches: &mut [Root]) {
    branches.sort_unstable_by_key(|&(step, time, _)| (Reverse(time), step));
}

/// With a crowd of small branches, the largest of them is still listed.
pub fn listed_count(branches: &[Root], total: Nanos) -> usize {
    let large =
        branches.iter().take_while(|&&(_, time, _)| share(time, total) >= MIN_SHARE).count();
    large.max(1).min(branches.len())
}
