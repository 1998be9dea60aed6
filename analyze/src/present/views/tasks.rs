//! `tasks`: where goroutines and async tasks wait.

use std::collections::BTreeSet;
use std::io::{self, Write};

use crate::base::words::{counted, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::peer_name;
use crate::compute::common::places::task_frames;
use crate::compute::profiles::flame::flame_graph;
use crate::compute::profiles::lines::Side;
use crate::compute::tables::tasks::{Sampling, TaskPlace, TaskProfile, TaskSums};
use crate::present::phrases::{joined, subject};
use crate::present::render::flamegraph::{self, Heading};
use crate::present::render::folded;
use crate::present::render::page::{Block, Cell, TableOf};
use crate::stacks::symbolize::labels::{Label, LabelKind};

const MAX_PEERS_SHOWN: usize = 2;
const NANOS_PER_MICROSECOND: u64 = 1000;

type Row<'a> = (TaskPlace, &'a TaskSums);

fn samples_per_second(sampling: &Sampling) -> f64 {
    sampling.samples as f64 * 1e9 / sampling.covered.0.max(1) as f64
}

fn rate(tasks: &TaskProfile) -> String {
    let lowest = tasks.processes.values().map(samples_per_second).fold(f64::INFINITY, f64::min);
    format!(
        "sampled {}{lowest:.1} times a second",
        if tasks.processes.len() > 1 { "at least " } else { "" }
    )
}

pub fn page(analysis: &Analysis, tasks: &TaskProfile, limit: usize) -> Vec<Block> {
    let (catalog, mut rows) = (analysis.catalog, tasks.ranked());
    let left_out = rows.split_off(limit.min(rows.len())).len();
    let sampling = |(place, _): &Row| &tasks.processes[&place.process];
    let whole = |stack| joined(&analysis.stacks.labels(stack, false), ";");
    let peers = |row: &Row| {
        BTreeSet::from_iter(
            row.1.sockets.iter().map(|&socket| peer_name(catalog, sampling(row).thread, socket).0),
        )
    };
    let table = TableOf::new("groups", &rows)
        .column("waited_ns", "waited", |(_, sums)| sums.waited)
        .column("count", "at once", |(_, sums)| sums.count)
        .data("mean_count", |row| Cell::Json(share(row.1.waited, sampling(row).covered).into()))
        .column("longest_ns", "longest", |(_, sums)| sums.longest)
        .column("reason", "reason", |(place, _)| place.wait(analysis).0)
        .column_if(catalog.has_many_hosts(), "host", "host", |row| {
            catalog.host_of(sampling(row).thread)
        })
        .column("pid", "pid", |(place, _)| catalog.processes[place.process].pid.0)
        .data("runtime", |row| &sampling(row).runtime)
        .data("stack", |(place, _)| whole(place.stack))
        .data("holder", |(_, sums)| sums.holder().map(whole))
        .data("peers", |row| Cell::Json(peers(row).into_iter().collect()))
        .shown("waits for", |row| {
            let holder = row
                .1
                .holder()
                .and_then(|holder| task_frames(analysis, holder).into_iter().rev().nth(1));
            let peers = Vec::from_iter(peers(row).into_iter().take(MAX_PEERS_SHOWN));
            holder
                .map(|function| format!("most likely {function}"))
                .or((!peers.is_empty()).then(|| peers.join(", ")))
        })
        .shown("", |(place, _)| Cell::frames(task_frames(analysis, place.stack)));
    let processes = Vec::from_iter(&tasks.processes);
    let rates = TableOf::new("sampling", &processes)
        .data("pid", |(process, _)| catalog.processes[**process].pid.0)
        .data("runtime", |(_, sampling)| &sampling.runtime)
        .data("samples", |(_, sampling)| sampling.samples)
        .data("per_second", |(_, sampling)| Cell::Json(samples_per_second(sampling).into()));
    let note = format!(
        "Where goroutines and tasks wait, {}. These times are estimates, and no part of the threads' times.",
        rate(tasks)
    );
    let more = (left_out > 0)
        .then(|| Block::Note(format!("{}: see -n 0.", counted(left_out, "more place"))));
    [Block::Note(note), table.finish(), rates.finish()].into_iter().chain(more).collect()
}

/// The process's name, and then the task's frames.
fn stacks(analysis: &Analysis, tasks: &TaskProfile) -> impl Iterator<Item = (Vec<Label>, u64)> {
    tasks.places.iter().map(|(place, sums)| {
        let name =
            analysis.catalog.process_name(&analysis.catalog.processes[place.process]).to_utf8();
        let root = Label { text: name.into(), kind: LabelKind::Thread, origin: None };
        let leaf = place.is_runnable.then(|| Label::marker("[runnable]"));
        (
            [root]
                .into_iter()
                .chain(analysis.stacks.labels(place.stack, false))
                .chain(leaf)
                .collect(),
            sums.waited.0,
        )
    })
}

pub fn folded(analysis: &Analysis, tasks: &TaskProfile, out: &mut dyn Write) -> io::Result<()> {
    folded::write(
        stacks(analysis, tasks).map(|(labels, weight)| (joined(&labels, ";"), weight)),
        NANOS_PER_MICROSECOND,
        out,
    )
}

pub fn flamegraph(analysis: &Analysis, tasks: &TaskProfile, out: &mut dyn Write) -> io::Result<()> {
    let tower = |(labels, weight): (Vec<Label>, u64)| {
        (labels.into_iter().map(|label| (label, Side::Waiting)).collect(), [0, weight])
    };
    let subtitle = format!("{} ({})", subject(analysis.catalog), rate(tasks));
    let heading =
        Heading { title: "Where goroutines and tasks wait".into(), subtitle, counts: false };
    flamegraph::write(&flame_graph(stacks(analysis, tasks).map(tower)), &heading, out)
}
