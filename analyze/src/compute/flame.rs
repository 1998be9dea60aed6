//! Merges stacks into the boxes of a flame graph, as many as a browser can show.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::analysis::Analysis;
use super::lines::{Line, Side};
use crate::stacks::symbolize::labels::Label;

pub const MERGED: &str = "[merged]";
/// Each may get one more on top, for what was merged. With the names, a file stays under 10 MB.
const MAX_BOXES: usize = 15_000;
const MAX_NAME_BYTES: usize = 2 << 20;
/// For each box, the names from the root up to it. A renderer needs them all at once.
const MAX_PATH_BYTES: usize = 48 << 20;

/// Before and after. A graph of one profile has only the second, which decides the widths.
pub type Weights = [u64; 2];

pub struct FlameGraph {
    pub labels: Vec<(Label, Side)>,
    /// Each is followed by those that it calls.
    pub boxes: Vec<FlameBox>,
    pub total: u64,
    pub merged: Merged,
}

#[derive(Clone, Copy, Debug)]
pub struct FlameBox {
    /// From 0, for a thread.
    pub depth: usize,
    pub label: usize,
    pub start: u64,
    pub weight: u64,
    /// What none of the boxes on top of it has.
    pub own: Weights,
}

/// The stacks whose narrowest frames are not drawn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Merged {
    pub stacks: usize,
    pub weight: u64,
}

struct Node {
    label: usize,
    /// The number of frames from the root to it.
    length: usize,
    path_bytes: usize,
    weights: Weights,
    /// The stacks through it, as a part of the list of all.
    stacks: Range<usize>,
    callees: Range<usize>,
    is_drawn: bool,
}

pub fn of_lines(analysis: &Analysis, lines: &[Line]) -> FlameGraph {
    flame_graph(lines.iter().map(|line| (line.labels(analysis), [0, line.weight])))
}

pub fn flame_graph(stacks: impl Iterator<Item = (Vec<(Label, Side)>, Weights)>) -> FlameGraph {
    let mut labels = IndexMap::<_, _, FxBuildHasher>::default();
    let mut intern = |(label, side): (Label, Side)| {
        labels.insert_full((side, label.text.clone(), label.kind), (label, side)).0 as u32
    };
    let mut stacks: Vec<(Box<[u32]>, Weights)> = stacks
        .map(|(path, weights)| (path.into_iter().map(&mut intern).collect(), weights))
        .collect();
    let merged_label = intern((Label::marker(MERGED), Side::Waiting)) as usize;
    let labels: Vec<(Label, Side)> = labels.into_values().collect();
    let nodes = widest_nodes(&mut stacks, &labels);

    let total = nodes[0].weights[1];
    let mut graph = FlameGraph { labels, boxes: Vec::new(), total, merged: Merged::default() };
    let mut unvisited = vec![(&nodes[0], 0)];
    while let Some((node, start)) = unvisited.pop() {
        let callees = &nodes[node.callees.clone()];
        if let Some(depth) = node.length.checked_sub(1) {
            let called = sum(callees.iter().map(|callee| callee.weights));
            let own = [0, 1].map(|side| node.weights[side].saturating_sub(called[side]));
            graph.boxes.push(FlameBox {
                depth,
                label: node.label,
                start,
                weight: node.weights[1],
                own,
            });
        }
        let (mut drawn, hidden): (Vec<&Node>, Vec<&Node>) =
            callees.iter().partition(|of| of.is_drawn);
        let own = sum(hidden.iter().map(|callee| callee.weights));
        if !hidden.is_empty() {
            let (depth, label) = (node.length, merged_label);
            graph.boxes.push(FlameBox { depth, label, start, weight: own[1], own });
            let later = hidden.iter().flat_map(|callee| &stacks[callee.stacks.clone()]);
            graph.merged.stacks += later.filter(|(_, weights)| weights[1] > 0).count();
            graph.merged.weight = graph.merged.weight.saturating_add(own[1]);
        }
        drawn.sort_by_key(|callee| {
            (graph.labels[callee.label].1, &*graph.labels[callee.label].0.text)
        });
        let placed = drawn.into_iter().scan(start.saturating_add(own[1]), |edge, callee| {
            Some((callee, std::mem::replace(edge, edge.saturating_add(callee.weights[1]))))
        });
        unvisited.extend(placed.collect::<Vec<_>>().into_iter().rev());
    }
    graph
}

/// Opens the widest node that is left until a limit is reached. The first is the root of all.
fn widest_nodes(stacks: &mut [(Box<[u32]>, Weights)], labels: &[(Label, Side)]) -> Vec<Node> {
    let node = |label, length, path_bytes, stacks, weights| Node {
        label,
        length,
        path_bytes,
        weights,
        stacks,
        callees: 0..0,
        is_drawn: false,
    };
    let mut nodes = vec![node(0, 0, 0, 0..stacks.len(), sum(stacks.iter().map(|stack| stack.1)))];
    let mut widest = BinaryHeap::from([(0, Reverse(0))]);
    let (mut boxes, mut name_bytes, mut all_path_bytes) = (0, 0, 0);
    while let Some((_, Reverse(at))) = widest.pop() {
        let Node { label, length, path_bytes, stacks: ref range, .. } = nodes[at];
        // Markup grows sixfold when it is escaped.
        let name = &labels[label].0.text;
        name_bytes += name.len()
            + 5 * name.matches(|c: char| c.is_control() || "<>&\"'\\".contains(c)).count();
        (boxes, all_path_bytes) = (boxes + 1, all_path_bytes + path_bytes);
        if boxes > MAX_BOXES || name_bytes > MAX_NAME_BYTES || all_path_bytes > MAX_PATH_BYTES {
            break;
        }
        let (mut start, first_callee, through) =
            (range.start, nodes.len(), &mut stacks[range.clone()]);
        through.sort_unstable_by_key(|(path, _)| path.get(length).copied());
        for same in through.chunk_by(|a, b| a.0.get(length) == b.0.get(length)) {
            let range = start..start + same.len();
            start = range.end;
            let Some(label) = same[0].0.get(length).map(|&label| label as usize) else { continue };
            let weights = sum(same.iter().map(|stack| stack.1));
            widest.push((weights[1], Reverse(nodes.len())));
            nodes.push(node(
                label,
                length + 1,
                path_bytes + labels[label].0.text.len() + 5,
                range,
                weights,
            ));
        }
        (nodes[at].is_drawn, nodes[at].callees) = (true, first_callee..nodes.len());
    }
    nodes
}

fn sum(weights: impl Iterator<Item = Weights>) -> Weights {
    weights.fold([0; 2], |sum, next| [0, 1].map(|side| sum[side].saturating_add(next[side])))
}
