//! A speedscope file: one profile, with a weighted sample for each stack.

use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use offtrace_format::printable;
use serde_json::json;

use crate::base::words::frame;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::lines::Line;
use crate::present::phrases::subject;
use crate::query::choices::Weight;

pub fn write(
    analysis: &Analysis,
    lines: &[Line],
    weight: Weight,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut frames, mut samples) = (IndexSet::new(), IndexMap::<Vec<usize>, u64>::new());
    for line in lines {
        let labels = line.labels(analysis).into_iter();
        let stack = labels.map(|(label, _)| frames.insert_full(label.text).0).collect();
        let sum = samples.entry(stack).or_default();
        *sum = sum.saturating_add(line.weight);
    }
    let name = format!("{}: {}", weight.noun(), printable(&subject(analysis.catalog)));
    let file = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "offtrace",
        "name": name,
        "shared": { "frames": Vec::from_iter(frames.iter().map(|name| json!({ "name": frame(name) }))) },
        "profiles": [{
            "type": "sampled",
            "name": name,
            "unit": if weight == Weight::Count { "none" } else { "nanoseconds" },
            "startValue": 0,
            "endValue": samples.values().copied().fold(0, u64::saturating_add),
            "samples": Vec::from_iter(samples.keys()),
            "weights": Vec::from_iter(samples.values()),
        }],
    });
    writeln!(out, "{file}")
}
