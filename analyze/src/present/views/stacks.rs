//! `folded` and `flamegraph`.

use std::io::{self, Write};

use crate::base::words::counted;
use crate::compute::common::activity::ESTIMATED;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::flame::{FlameGraph, MERGED};
use crate::compute::profiles::lines::Line;
use crate::present::phrases::{joined, subject};
use crate::present::render::flamegraph::{self, Heading};
use crate::present::render::folded;
use crate::query::choices::Weight;

const NANOS_PER_MICROSECOND: u64 = 1000;

pub fn folded(
    analysis: &Analysis,
    lines: &[Line],
    weight: Weight,
    out: &mut dyn Write,
) -> io::Result<()> {
    let stack = |line: &Line| {
        (joined(line.labels(analysis).iter().map(|(label, _)| label), ";"), line.weight)
    };
    folded::write(
        lines.iter().map(stack),
        if weight == Weight::Count { 1 } else { NANOS_PER_MICROSECOND },
        out,
    )
}

pub fn flamegraph(
    analysis: &Analysis,
    graph: &FlameGraph,
    (weight, shows_wakers): (Weight, bool),
    title: Option<String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut legend = vec![match weight {
        Weight::OnCpu => "red: user, orange: kernel".to_owned(),
        Weight::Wall => "red and orange: running, blue and violet: waiting".into(),
        _ if shows_wakers => "blue: user, violet: kernel, green: waker".into(),
        _ => "blue: user, violet: kernel, yellow: waiting for a CPU".into(),
    }];
    if graph.labels.iter().any(|(label, _)| &*label.text == ESTIMATED) {
        legend.push(format!("{ESTIMATED}: stack inferred"));
    }
    legend.extend(merged_note(graph));
    let (threads, noun) = (counted(analysis.threads().count(), "thread"), weight.noun());
    let caveat = if analysis.model.is_whole() { "" } else { ", with gaps" };
    let heading = Heading {
        title: title.unwrap_or_else(|| {
            format!("{}{} of {threads}{caveat}", noun[..1].to_uppercase(), &noun[1..])
        }),
        subtitle: format!("{} ({})", subject(analysis.catalog), legend.join(", ")),
        counts: weight == Weight::Count,
    };
    flamegraph::write(graph, &heading, out)
}

pub fn merged_note(graph: &FlameGraph) -> Option<String> {
    let stacks = counted(graph.merged.stacks, "stack");
    (graph.merged.stacks > 0).then(|| format!("{MERGED}: narrow ends of {stacks}"))
}
