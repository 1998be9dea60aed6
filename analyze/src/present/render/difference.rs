//! Draws a differential flame graph.
//!
//! inferno lays it out. Its own differences leave out what is gone and colour only leaves, so each
//! box gets its colour and its tooltip here.

use std::collections::BTreeSet;
use std::io::{self, Write};

use inferno::flamegraph::Options;
use regex::{Captures, Regex};
use rustc_hash::FxHashMap;

use super::flamegraph::{Heading, UNIT_MARK, annotated, draw};
use crate::compute::profiles::flame::{FlameGraph, Weights};

/// Stands in the subtitle until the legend takes its place.
const LEGEND_MARK: &str = "[legend]";
const LEGEND: [(&str, Weights); 5] =
    [("new", [0, 1]), ("grew", [1, 3]), ("the same", [1, 1]), ("shrank", [3, 1]), ("gone", [1, 0])];

/// `tooltip` must use no parentheses, because inferno's script takes the last pair off a name.
pub fn write(
    graph: &FlameGraph,
    heading: Heading,
    tooltip: impl Fn(Weights) -> String,
    out: &mut dyn Write,
) -> io::Result<()> {
    let heading = Heading { subtitle: format!("{LEGEND_MARK} {}", heading.subtitle), ..heading };
    let mut options = Options::default();
    // Only a chart keeps the boxes in their order. `no_sort` refuses any but inferno's own.
    options.flame_chart = true;
    let svg = draw(graph, &heading, options)?;

    let pattern = format!(
        r#"\([0-9,]+ {UNIT_MARK}, [^()<]*\)(</title><rect x="[^"]*" y="([0-9]+)" [^>]*fill=")[^"]*(" fg:x="([0-9]+)")"#
    );
    let boxes = Regex::new(&pattern).map_err(io::Error::other)?;
    let number = |text: &str| text.parse::<u64>().unwrap_or(0);
    let levels = BTreeSet::from_iter(boxes.captures_iter(&svg).map(|found| number(&found[2])));
    let levels = FxHashMap::from_iter(levels.into_iter().rev().zip(0..));
    let weights = by_level_and_start(graph);
    let svg = boxes.replace_all(&svg, |found: &Captures| {
        let key = (levels[&number(&found[2])], number(&found[4]));
        let own = weights.get(&key).copied().unwrap_or_default();
        format!("({}){}{}{}", tooltip(own), &found[1], colour(own), &found[3])
    });
    let entry = |(name, weights)| format!(r#"<tspan fill="{}">█</tspan> {name}"#, colour(weights));
    let legend = LEGEND.map(entry).join(" ") + ".";
    out.write_all(svg.replacen(LEGEND_MARK, &legend, 1).as_bytes())
}

/// The root of all is on level 0. Neighbours that are spelled alike are one box to inferno.
fn by_level_and_start(graph: &FlameGraph) -> FxHashMap<(usize, u64), Weights> {
    let mut weights = FxHashMap::from_iter([((0, 0), graph.total.weights)]);
    // The name and the start of each box that inferno has yet to close.
    let (mut open, mut edge) = (Vec::<(String, u64)>::new(), 0);
    for drawn in graph.boxes.iter().filter(|drawn| drawn.size.width > 0) {
        let (label, side) = &graph.labels[drawn.label];
        let name = annotated(label, *side);
        let name = if drawn.depth == 0 { name.trim_start() } else { &name };
        if open.get(drawn.depth).is_none_or(|(known, _)| known != name) {
            open.truncate(drawn.depth);
            open.push((name.to_owned(), edge));
        }
        let start = open.get(drawn.depth).map_or(edge, |&(_, start)| start);
        let sum = weights.entry((drawn.depth + 1, start)).or_default();
        *sum = [0, 1].map(|side| sum[side].saturating_add(drawn.size.weights[side]));
        if drawn.own > 0 {
            open.truncate(drawn.depth + 1);
            edge += drawn.own;
        }
    }
    weights
}

fn colour([before, after]: Weights) -> String {
    const SAME: [f64; 3] = [215.0, 215.0, 220.0];
    let change = before.abs_diff(after) as f64 / before.max(after).max(1) as f64;
    let (full, strength) = match [before, after] {
        [0, _] => ([225.0, 90.0, 200.0], 1.0),
        [_, 0] => ([110.0, 205.0, 170.0], 1.0),
        _ if after > before => ([250.0, 80.0, 60.0], change.sqrt()),
        _ => ([70.0, 135.0, 250.0], change.sqrt()),
    };
    let [r, g, b] = [0, 1, 2].map(|at| (SAME[at] + (full[at] - SAME[at]) * strength) as u8);
    format!("rgb({r},{g},{b})")
}
