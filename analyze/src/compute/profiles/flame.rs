//! Merges stacks into the boxes of a flame graph, as many as a browser can show.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::lines::{Line, Side};
use crate::compute::common::analysis::Analysis;
use crate::stacks::symbolize::labels::Label;

pub const MERGED: &str = "[merged]";
/// Each may get one more on top, for what was merged. With the names, a file stays under 10 MB.
const MAX_BOXES: usize = 15_000;
const MAX_NAME_BYTES: usize = 2 << 20;
/// For each box, the names from the root up to it. A renderer needs them all at once.
const MAX_PATH_BYTES: usize = 48 << 20;

/// Before and after. A graph of one profile has only the second.
pub type Weights = [u64; 2];

/// A stack is as wide as the larger of its two weights, so one that is gone still shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub weights: Weights,
    pub width: u64,
}

pub struct FlameGraph {
    pub labels: Vec<(Label, Side)>,
    /// Each is followed by those that it calls.
    pub boxes: Vec<FlameBox>,
    pub total: Size,
    pub merged: Merged,
}

#[derive(Clone, Copy, Debug)]
pub struct FlameBox {
    /// From 0, for a thread.
    pub depth: usize,
    pub label: usize,
    pub size: Size,
    /// The width that none of the boxes on top of it has.
    pub own: u64,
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
    size: Size,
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
    let mut distinct = IndexMap::<Box<[u32]>, Weights, FxBuildHasher>::default();
    for (path, weights) in stacks {
        let known = distinct.entry(path.into_iter().map(&mut intern).collect()).or_default();
        *known = added(*known, weights);
    }
    let size = |weights: Weights| Size { weights, width: weights[0].max(weights[1]) };
    let mut stacks = Vec::from_iter(distinct.into_iter().map(|(path, of)| (path, size(of))));
    let merged_label = intern((Label::marker(MERGED), Side::Waiting)) as usize;
    let labels: Vec<(Label, Side)> = labels.into_values().collect();
    let nodes = widest_nodes(&mut stacks, &labels);

    let total = nodes[0].size;
    let mut graph = FlameGraph { labels, boxes: Vec::new(), total, merged: Merged::default() };
    let mut unvisited = vec![&nodes[0]];
    while let Some(&Node { label, length, size, ref callees, .. }) = unvisited.pop() {
        let callees = &nodes[callees.clone()];
        if let Some(depth) = length.checked_sub(1) {
            let own = size.width.saturating_sub(sum(callees.iter().map(|it| it.size)).width);
            graph.boxes.push(FlameBox { depth, label, size, own });
        }
        let (mut drawn, hidden): (Vec<&Node>, Vec<&Node>) =
            callees.iter().partition(|of| of.is_drawn);
        if !hidden.is_empty() {
            let size = sum(hidden.iter().map(|callee| callee.size));
            graph.boxes.push(FlameBox {
                depth: length,
                label: merged_label,
                size,
                own: size.width,
            });
            graph.merged.stacks += hidden.iter().map(|callee| callee.stacks.len()).sum::<usize>();
            graph.merged.weight = graph.merged.weight.saturating_add(size.width);
        }
        drawn.sort_by_key(|callee| {
            Reverse((graph.labels[callee.label].1, &*graph.labels[callee.label].0.text))
        });
        unvisited.extend(drawn);
    }
    graph
}

/// Opens the widest node that is left until a limit is reached. The first is the root of all.
fn widest_nodes(stacks: &mut [(Box<[u32]>, Size)], labels: &[(Label, Side)]) -> Vec<Node> {
    let node = |label, length, path_bytes, stacks, size| Node {
        label,
        length,
        path_bytes,
        size,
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
            let size = sum(same.iter().map(|stack| stack.1));
            widest.push((size.width, Reverse(nodes.len())));
            nodes.push(node(
                label,
                length + 1,
                path_bytes + labels[label].0.text.len() + 5,
                range,
                size,
            ));
        }
        (nodes[at].is_drawn, nodes[at].callees) = (true, first_callee..nodes.len());
    }
    nodes
}

fn added(one: Weights, other: Weights) -> Weights {
    [0, 1].map(|side| one[side].saturating_add(other[side]))
}

fn sum(sizes: impl Iterator<Item = Size>) -> Size {
    sizes.fold(Size::default(), |sum, next| Size {
        weights: added(sum.weights, next.weights),
        width: sum.width.saturating_add(next.width),
    })
}
