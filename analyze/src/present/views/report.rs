//! `report`: the data that the page's script draws its flame graph and its timeline from.

use std::cmp::Reverse;

use indexmap::IndexSet;
use offtrace_format::{Nanos, printable};
use serde_json::{Value, json};

use crate::base::ids::ThreadIx;
use crate::base::words::{counted, shortened};
use crate::compute::analysis::Analysis;
use crate::compute::flame::FlameGraph;
use crate::compute::lines::Side;
use crate::compute::timeline::{COLUMNS, Category, Cells, TimelineReducer};
use crate::present::render::flamegraph::colour;
use crate::query::choices::Weight;
use crate::stacks::symbolize::labels::Label;

/// These keep the page under 10 MB, with the limits on its tables and on the flame graph.
const MAX_CATEGORIES_IN_COLUMN: usize = 5;
const MAX_NAME_CHARACTERS: usize = 200;

/// Each box as its depth, start, time and name, and each after its caller.
pub fn flame(graph: &FlameGraph, weight: Weight) -> Value {
    let mut names = IndexSet::new();
    let mut name = |(label, side): &(Label, Side)| {
        let text = shortened(&printable(&label.text), MAX_NAME_CHARACTERS);
        names.insert_full((text, colour(label, *side).to_string())).0
    };
    let all = name(&(Label::marker(&format!("all {}", weight.noun())), Side::Waiting));
    let mut boxes = Vec::from_iter((graph.total > 0).then(|| json!([0, 0, graph.total, all])));
    for drawn in &graph.boxes {
        boxes.push(json!([
            drawn.depth + 1,
            drawn.start,
            drawn.weight,
            name(&graph.labels[drawn.label])
        ]));
    }
    json!({ "names": Vec::from_iter(names), "boxes": boxes })
}

pub fn timeline(analysis: &Analysis, timeline: &TimelineReducer, cells: &Cells) -> Value {
    let (catalog, step, reasons) =
        (analysis.catalog, timeline.step, analysis.classifier.reasons.names());
    let own = ["running", "lost", "no stack"];
    let categories =
        own.iter().map(|name| name.to_string()).chain(reasons.iter().map(|name| name.to_string()));
    let categories = categories.chain(reasons.iter().map(|name| format!("{name} (estimated)")));
    let pair = |(category, time): (Category, Nanos)| {
        let position = match category {
            Category::Running => 0,
            Category::Lost => 1,
            Category::NoStack => 2,
            Category::Waiting(reason) => own.len() + reason.0,
            Category::Estimated(reason) => own.len() + reasons.len() + reason.0,
        };
        [position, (1000.0 * time.0 as f64 / step.0 as f64).round() as usize]
    };
    let column = |place| {
        let mut times = cells.get(&place).cloned().unwrap_or_default();
        times.sort_unstable_by_key(|&(category, time)| (Reverse(time), category));
        times.truncate(MAX_CATEGORIES_IN_COLUMN);
        times.sort_unstable();
        times.into_iter().map(pair).filter(|&[_, share]| share > 0).flatten().collect::<Vec<_>>()
    };
    let track = |&at: &ThreadIx| {
        let thread = &catalog.threads[at];
        let host = if catalog.has_many_hosts() {
            format!("{}: ", catalog.host_of(at))
        } else {
            String::new()
        };
        let name =
            shortened(&format!("{host}{} ({})", thread.comm, thread.tid), MAX_NAME_CHARACTERS);
        json!([name, Vec::from_iter((0..COLUMNS).map(|position| column((at, position))))])
    };
    let (shown, count) = (timeline.tracks.len(), analysis.threads().count());
    let lead = if shown < count { format!("The {shown} most active of ") } else { String::new() };
    let first = catalog.recordings.values().next();
    json!({
        "categories": Vec::from_iter(categories),
        "threads": Vec::from_iter(timeline.tracks.keys().map(track)),
        "columns": COLUMNS,
        "start": first.map_or(0, |of| of.since_start(of.analyzed().start).0),
        "step": step.0,
        "note": format!("{lead}{}. Each column is {step} wide, and shows how that time was shared.", counted(count, "thread")),
    })
}
