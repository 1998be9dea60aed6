//! Draws a flame graph with inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use offtrace_format::{Nanos, printable};
use regex::{Captures, Regex};
use rustc_hash::FxBuildHasher;

use crate::base::words::{counted, frame};
use crate::compute::common::activity::{PREEMPTED, RUN_QUEUE};
use crate::compute::profiles::flame::FlameGraph;
use crate::compute::profiles::lines::Side;
use crate::stacks::symbolize::labels::{Label, LabelKind};

/// Stands in the tooltips until their numbers are put into human units.
pub(super) const UNIT_MARK: &str = "units";
const LIGHT: Color = Color { r: 250, g: 250, b: 252 };

/// In inferno's script. As a pattern, a pasted `[run queue]` would match nearly every frame.
const LITERAL_SEARCH: &str = r#"term = term.trim();
    var isName = /^\[[\w -]+\]$/.test(term) || Array.from(frames.children).some(e => g_to_func(e)?.includes(term));
    var re = new RegExp(term.replace(/[^\w]/g, "\\$&"));
    try { if (!isName) re = new RegExp(term); } catch {}"#;

pub struct Heading {
    pub title: String,
    pub subtitle: String,
    /// Weights are counts, not nanoseconds.
    pub counts: bool,
}

pub fn write(graph: &FlameGraph, heading: &Heading, out: &mut dyn Write) -> io::Result<()> {
    let mut palette = PaletteMap::default();
    palette.insert("", Color { r: 200, g: 205, b: 215 });
    for (label, side) in graph.boxes.iter().map(|drawn| &graph.labels[drawn.label]) {
        palette.insert(annotated(label, *side), colour(label, *side));
    }
    let mut options = Options::default();
    options.palette_map = Some(&mut palette);
    out.write_all(retitle(&draw(graph, heading, options)?, heading.counts)?.as_bytes())
}

/// inferno's input: each stack once, in the order of the boxes.
fn lines(graph: &FlameGraph) -> io::Result<Vec<String>> {
    let total =
        graph.boxes.iter().map(|drawn| drawn.own).try_fold(0_i64, i64::checked_add_unsigned);
    total.ok_or_else(|| io::Error::other("the waits add up to centuries; narrow the filters"))?;
    let (mut path, mut lines) = (Vec::new(), Vec::new());
    for drawn in &graph.boxes {
        let (label, side) = &graph.labels[drawn.label];
        path.truncate(drawn.depth);
        path.push(annotated(label, *side));
        lines.extend((drawn.own > 0).then(|| format!("{} {}", path.join(";"), drawn.own)));
    }
    Ok(lines)
}

pub(super) fn draw(
    graph: &FlameGraph,
    heading: &Heading,
    mut options: Options,
) -> io::Result<String> {
    let mut lines = lines(graph)?;
    if options.flame_chart {
        // inferno turns a chart's lines round.
        lines.reverse();
    }
    if graph.merged.stacks > 0 {
        // inferno would hide the narrowest boxes, and with them those that say what is missing.
        options.min_width = 0.0;
    }
    options.title = printable(&heading.title).into_owned();
    options.subtitle = Some(printable(&heading.subtitle).into_owned());
    options.count_name = UNIT_MARK.into();
    options.bgcolors = Some(BackgroundColor::Flat(LIGHT));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.deterministic = true;
    let mut svg = Vec::new();
    from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(String::from_utf8_lossy(&svg).replacen("var re = new RegExp(term);", LITERAL_SEARCH, 1))
}

/// Puts the weight in each tooltip into human units. No name can hold the closing tag.
fn retitle(svg: &str, counts: bool) -> io::Result<String> {
    let pattern = format!(r"\(([0-9,]+) {UNIT_MARK}(, [^()<]*\))</title>");
    let tooltip = Regex::new(&pattern).map_err(io::Error::other)?;
    let replace = |found: &Captures| {
        let weight = found[1].replace(',', "").parse().unwrap_or(0);
        let amount = if counts { counted(weight, "wait") } else { Nanos(weight).to_string() };
        format!("({amount}{}</title>", &found[2])
    };
    Ok(tooltip.replace_all(svg, replace).into_owned())
}

/// inferno hides one suffix like these. With one on every name, none is cut from a name itself,
/// and running frames are kept apart from waiting ones.
pub(super) fn annotated(label: &Label, side: Side) -> String {
    let suffix = match (label.kind, side) {
        (LabelKind::Thread, Side::Waiting | Side::Running) => 'w',
        (_, Side::Running) => 'i',
        (_, Side::Waker) => 'w',
        (LabelKind::Kernel, _) => 'k',
        _ => 'j',
    };
    let name = frame(&label.text);
    // A line that starts with `# ` is a comment to inferno.
    let guard = if label.kind == LabelKind::Thread && name.trim_start().starts_with('#') {
        "_"
    } else {
        ""
    };
    format!("{guard}{name}_[{suffix}]")
}

pub fn colour(label: &Label, side: Side) -> Color {
    let [r, g, b]: [u8; 3] = match (label.kind, side) {
        (LabelKind::Thread, _) => [190, 196, 208],
        (LabelKind::Marker, Side::Waiting) if matches!(&*label.text, RUN_QUEUE | PREEMPTED) => {
            [235, 200, 70]
        }
        (LabelKind::Marker, Side::Waiting | Side::Waker) => [205, 205, 205],
        (LabelKind::Kernel, Side::Waiting) => [175, 150, 225],
        (LabelKind::Jit, Side::Waiting) => [95, 195, 215],
        (_, Side::Waiting) => [115, 165, 235],
        (LabelKind::Kernel, Side::Running) => [235, 160, 75],
        (_, Side::Running) => [235, 115, 90],
        (LabelKind::Kernel, Side::Waker) => [165, 195, 110],
        (_, Side::Waker) => [105, 200, 150],
    };
    // Neighbours of one kind differ a little, and a name keeps its shade.
    let shade = (FxBuildHasher.hash_one(&*label.text) >> 32) as u8 % 20;
    Color { r: r + shade, g: g + shade, b: b + shade }
}
