//! `processes`: the tree of forks, with lifetimes and the four parts.

use offtrace_format::{ExitStatus, Nanos, Signal, Text};

use super::threads;
use crate::base::words::counted;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::{names, pods};
use crate::compute::tables::processes::ProcessRow;
use crate::compute::tables::threads::ThreadWaits;
use crate::model::catalog::Process;
use crate::present::phrases::offset_text;
use crate::present::render::page::{Block, Cell, TableOf};

const MAX_INDENT: usize = 24;

/// For a file that is handed around.
pub fn page(
    analysis: &Analysis,
    rows: Vec<ProcessRow>,
    waits: &ThreadWaits,
    limit: usize,
) -> Vec<Block> {
    table(analysis, rows, waits, limit, |process| analysis.catalog.shareable_title(process))
}

/// Every process, with its command line as the trace has it.
pub fn full_page(analysis: &Analysis, rows: Vec<ProcessRow>, waits: &ThreadWaits) -> Vec<Block> {
    table(analysis, rows, waits, usize::MAX, |process| process.title.as_deref())
}

fn table<'a>(
    analysis: &Analysis<'a>,
    mut rows: Vec<ProcessRow>,
    waits: &ThreadWaits,
    limit: usize,
    title: impl Fn(&'a Process) -> Option<&'a Text>,
) -> Vec<Block> {
    let catalog = analysis.catalog;
    let mut note = format!(
        "{} in {}. The four parts are summed over threads; < and > mark a life that crosses the \
         recording's edges.",
        counted(rows.len(), "process"),
        catalog.duration()
    );
    if rows.len() > limit {
        rows.truncate(limit);
        note += &format!(" These are the first {limit}.");
    }
    let process = |row: &ProcessRow| &catalog.processes[row.process];
    let recording = |row: &ProcessRow| &catalog.recordings[process(row).recording];
    let life = |row: &ProcessRow| process(row).life.within(recording(row).window);
    let instant = |row: &ProcessRow, time: Nanos, mark: &str| {
        let offset = recording(row).since_start(time);
        Cell::Shown(offset.0.into(), format!("{mark}{}", offset_text(offset)))
    };
    let began =
        |row: &ProcessRow| process(row).was_forked && process(row).life.start >= life(row).start;
    let exited =
        |row: &ProcessRow| process(row).has_exited && process(row).life.end <= life(row).end;
    let status = |row: &ProcessRow| process(row).exit_status.filter(|_| exited(row));
    let has_endings = rows.iter().any(|row| status(row).is_some());
    let parts = |row: &ProcessRow| row.parts(analysis);
    let table = TableOf::new("processes", &rows)
        .column_if(catalog.has_many_hosts(), "host", "host", |row| &recording(row).header.host)
        .column("pid", "pid", |row| process(row).pid.0)
        .data("ppid", |row| Some(process(row).parent_pid?.0))
        .data("depth", |row| row.depth as u64)
        .column("start_ns", "start", |row| {
            instant(row, life(row).start, if began(row) { "" } else { "<" })
        })
        .column("lifetime_ns", "lifetime", |row| {
            let (length, mark) = (life(row).length(), if exited(row) { "" } else { ">" });
            Cell::Shown(length.0.into(), format!("{mark}{length}"))
        })
        .data("forked", began)
        .data("exited", exited)
        .column("threads", "threads", |row| row.threads.len() as u64)
        .column("waits", "waits", |row| row.wait_count(waits))
        .data("observed_ns", |row| parts(row).total());
    let table = threads::part_columns(table, parts);
    let table =
        threads::counter_columns(table, analysis, |row, counter| row.counter(analysis, counter));
    let table = table
        .data("comm", |row| catalog.process_name(process(row)))
        .data("title", |row| title(process(row)))
        .data("cgroup", |row| process(row).cgroup.as_deref())
        .column_if(has_endings, "ended", "ended", |row| {
            let ending = names::ending(catalog, row.process).filter(|_| exited(row))?;
            Some(ending.replace("exited with ", "").replace("was killed by ", ""))
        })
        .data("exit_status", |row| {
            if let Some(ExitStatus::Code(code)) = status(row) {
                Some(u64::from(code))
            } else {
                None
            }
        })
        .data("signal", |row| {
            if let Some(ExitStatus::Signal(number)) = status(row) {
                Some(Signal::name(number))
            } else {
                None
            }
        })
        .column_if(catalog.containers().next().is_some(), "pod", "pod", |row| {
            pods::of_process(process(row))
        })
        .column_if(
            rows.iter().any(|row| process(row).inner_pid.is_some()),
            "container_pid",
            "in container",
            |row| Some(process(row).inner_pid?.0),
        )
        .shown("process", |row| {
            let branch = if row.depth > 0 { "└ " } else { "" };
            let indent = "  ".repeat(row.depth.saturating_sub(1).min(MAX_INDENT));
            let name = title(process(row)).unwrap_or(catalog.process_name(process(row)));
            format!("{indent}{branch}{}", name.to_utf8())
        });
    note.extend(threads::counter_note(analysis).map(|counters| format!(" {counters}")));
    vec![Block::Note(note), table.finish()]
}
