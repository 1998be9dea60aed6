//! `processes`: the tree of forks, with lifetimes and the four parts.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::context::offset_text;
use super::{Outcome, threads};
use crate::aggregate::{Count, ThreadTable};
use crate::analysis::Analysis;
use crate::index::{List, ProcessIx, ThreadIx};
use crate::render::{Block, Cell, TableOf, counted};
use crate::timeline::{Census, Parts, Span};
use crate::{Error, Query};

const MAX_INDENT: usize = 24;

struct Row {
    process: ProcessIx,
    depth: usize,
    threads: Vec<ThreadIx>,
}

pub fn run(query: &Query) -> Result<(Vec<Block>, Outcome), Error> {
    let (analysis, waits, outcome) = threads::analyze(query)?;
    Ok((page(&analysis, &waits, usize::MAX), outcome))
}

pub fn page(analysis: &Analysis, waits: &ThreadTable, limit: usize) -> Vec<Block> {
    let census = &analysis.census;
    let mut rows = tree(census);
    let mut note = format!(
        "{} in {}. The four parts are summed over threads; < and > mark a life that crosses the \
         recording's edges.",
        counted(rows.len(), "process"),
        analysis.duration()
    );
    if rows.len() > limit {
        rows.truncate(limit);
        note += &format!(" These are the first {limit}.");
    }
    let process = |row: &Row| &census.processes[row.process];
    let recording = |row: &Row| &census.recordings[process(row).recording];
    let life = |row: &Row| process(row).life.within(recording(row).window);
    let instant = |row: &Row, time: Nanos, mark: &str| {
        let offset = recording(row).since_start(time);
        Cell::Shown(offset.0.into(), format!("{mark}{}", offset_text(offset)))
    };
    let began = |row: &Row| process(row).was_forked && process(row).life.start >= life(row).start;
    let exited = |row: &Row| process(row).has_exited && process(row).life.end <= life(row).end;
    let comm = |row: &Row| &census.threads[process(row).leader].comm;
    let parts = |row: &Row| {
        let mut parts = Parts::default();
        row.threads.iter().for_each(|&at| parts += census.threads[at].parts);
        parts
    };
    let table = TableOf::new("processes", &rows)
        .column_if(analysis.has_many_hosts(), "host", "host", |row| &recording(row).header.host)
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
        .column("waits", "waits", |row| {
            row.threads.iter().map(|&at| waits.stats(at).sum.count).sum::<u64>()
        })
        .data("observed_ns", |row| parts(row).total());
    let table =
        threads::counter_columns(threads::part_columns(table, parts), waits, |row, counter| {
            let mut sum = Count::default();
            row.threads.iter().for_each(|&at| sum.absorb(waits.count(at, counter)));
            sum
        });
    let table = table
        .data("comm", comm)
        .data("title", |row| process(row).title.as_deref())
        .data("cgroup", |row| process(row).cgroup.as_deref())
        .shown("process", |row| {
            let branch = if row.depth > 0 { "└ " } else { "" };
            let indent = "  ".repeat(row.depth.saturating_sub(1).min(MAX_INDENT));
            format!(
                "{indent}{branch}{}",
                process(row).title.as_deref().unwrap_or(comm(row)).to_utf8()
            )
        });
    note.extend(threads::counter_note(analysis, waits).map(|counters| format!(" {counters}")));
    vec![Block::Note(note), table.finish()]
}

/// The processes that have a selected thread, each parent before its children.
fn tree(census: &Census) -> Vec<Row> {
    let mut threads = List::<ProcessIx, Vec<ThreadIx>>::default();
    census.selected().for_each(|(at, thread)| threads.entry(thread.process).push(at));
    let shown: Vec<ProcessIx> =
        threads.iter().filter(|(_, of)| !of.is_empty()).map(|(at, _)| at).collect();

    let mut owners = FxHashMap::<_, Vec<(Span, ProcessIx)>>::default();
    for &at in &shown {
        let process = &census.processes[at];
        owners.entry((process.recording, process.pid)).or_default().push((process.life, at));
    }
    let mut children = FxHashMap::<Option<ProcessIx>, Vec<ProcessIx>>::default();
    for &at in &shown {
        let child = &census.processes[at];
        // A pid can have had several owners. The parent is the one that was alive at the fork.
        let parent = child.parent_pid.and_then(|pid| {
            let owners = owners.get(&(child.recording, pid))?;
            let born =
                &owners[..owners.partition_point(|(life, _)| life.start <= child.life.start)];
            born.last().filter(|(life, _)| life.end >= child.life.start)
        });
        children.entry(parent.map(|&(_, parent)| parent)).or_default().push(at);
    }

    let mut rows = Vec::with_capacity(shown.len());
    // The second round takes those whose parents form a circle, which only a forged trace has.
    for root in children.remove(&None).unwrap_or_default().into_iter().chain(shown) {
        let mut unvisited = vec![(root, 0)];
        while let Some((process, depth)) = unvisited.pop() {
            let threads = std::mem::take(&mut threads[process]);
            rows.extend((!threads.is_empty()).then_some(Row { process, depth, threads }));
            let own = children.remove(&Some(process)).unwrap_or_default();
            unvisited.extend(own.into_iter().rev().map(|child| (child, depth + 1)));
        }
    }
    rows
}
