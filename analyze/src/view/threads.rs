//! `threads`: each thread's waits and the four parts of its time.

use std::cmp::Reverse;

use offtrace_format::{Nanos, Pid, Text, Tid};

use super::Outcome;
use super::warnings::Quality;
use crate::aggregate::{Count, ThreadTable};
use crate::analysis::Analysis;
use crate::index::ThreadIx;
use crate::render::{Block, Cell, TableOf, counted};
use crate::timeline::Parts;
use crate::{Error, Query};

/// One thread's time: `observed` is the sum of `on_cpu`, `blocked`, `runnable` and `unknown`.
/// Filters on waits change the fields from `waits` on, and never those.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadSummary {
    /// Its process.
    pub pid: Pid,
    /// Its id. A reused one is another thread.
    pub tid: Tid,
    /// Its last name.
    pub comm: Text,
    /// From its creation to its exit, within the recording and the time filters.
    pub observed: Nanos,
    /// Running.
    pub on_cpu: Nanos,
    /// Asleep.
    pub blocked: Nanos,
    /// Waiting for a CPU.
    pub runnable: Nanos,
    /// Its records were lost.
    pub unknown: Nanos,
    /// The number of its waits.
    pub waits: u64,
    /// Their total length.
    pub waited: Nanos,
    /// Their mean length; 0 without waits.
    pub mean_wait: Nanos,
    /// The length of the longest.
    pub max_wait: Nanos,
}

pub fn summaries(query: &Query) -> Result<(Vec<ThreadSummary>, Outcome), Error> {
    let (analysis, table, outcome) = analyze(query)?;
    let summary = |at| {
        let (thread, sum) = (&analysis.census.threads[at], table.stats(at).sum);
        let Parts { on_cpu, blocked, runnable, unknown } = thread.parts;
        ThreadSummary {
            pid: analysis.census.process_of(at).pid,
            tid: thread.tid,
            comm: thread.comm.clone(),
            observed: thread.observed.length(),
            on_cpu,
            blocked,
            runnable,
            unknown,
            waits: sum.count,
            waited: sum.time,
            mean_wait: sum.mean().unwrap_or_default(),
            max_wait: sum.max,
        }
    };
    Ok((in_order(&analysis, &table).into_iter().map(summary).collect(), outcome))
}

pub fn run(query: &Query) -> Result<(Vec<Block>, Outcome), Error> {
    let (analysis, table, outcome) = analyze(query)?;
    Ok((page(&analysis, &table, usize::MAX), outcome))
}

pub fn analyze(query: &Query) -> Result<(Analysis, ThreadTable, Outcome), Error> {
    let mut table = ThreadTable::default();
    let analysis = Analysis::run(query, &mut [&mut table])?;
    analysis.require_threads()?;
    let mut outcome =
        analysis.outcome(&Quality::of_single_waits(table.filter.hidden_idle(&analysis.census)));
    // The four parts are worth showing even then.
    let has_waits = analysis.census.selected().any(|(at, _)| table.stats(at).sum.count > 0);
    if !has_waits && analysis.sieve.has_wait_filters() {
        outcome.warnings.push("no wait matches the filters".into());
    }
    Ok((analysis, table, outcome))
}

pub fn page(analysis: &Analysis, waits: &ThreadTable, limit: usize) -> Vec<Block> {
    let census = &analysis.census;
    let mut threads = in_order(analysis, waits);
    let mut note = format!("{} in {}.", counted(threads.len(), "thread"), analysis.duration());
    if threads.len() > limit {
        threads.truncate(limit);
        note += &format!(" These {limit} waited longest.");
    }
    let stats = |at: &ThreadIx| waits.stats(*at);
    let table = TableOf::new("threads", &threads)
        .column_if(analysis.has_many_hosts(), "host", "host", |&at| analysis.host_of(at))
        .column("pid", "pid", |&at| census.process_of(at).pid.0)
        .column("tid", "tid", |&at| census.threads[at].tid.0)
        .column("comm", "thread", |&at| &census.threads[at].comm)
        .column("waits", "waits", |at| stats(at).sum.count)
        .column("total_wait_ns", "total", |at| stats(at).sum.time)
        .column("avg_wait_ns", "mean", |at| stats(at).sum.mean().unwrap_or_default())
        .column("p50_wait_ns", "p50", |at| stats(at).p50)
        .column("p99_wait_ns", "p99", |at| stats(at).p99)
        .column("max_wait_ns", "max", |at| stats(at).sum.max)
        .column("observed_ns", "observed", |&at| census.threads[at].observed.length());
    let table = part_columns(table, |&at| census.threads[at].parts);
    let table = counter_columns(table, waits, |&at, counter| waits.count(at, counter));
    let note = [Some(note), Some(analysis.wakeup_note()), counter_note(analysis, waits)];
    vec![Block::Note(note.into_iter().flatten().collect::<Vec<_>>().join(" ")), table.finish()]
}

pub fn part_columns<Row>(
    table: TableOf<'_, Row>,
    parts: impl Fn(&Row) -> Parts,
) -> TableOf<'_, Row> {
    table
        .column("on_cpu_ns", "on CPU", |row| parts(row).on_cpu)
        .column("blocked_ns", "blocked", |row| parts(row).blocked)
        .column("runnable_ns", "runnable", |row| parts(row).runnable)
        .column("unknown_ns", "unknown", |row| parts(row).unknown)
        .data("off_cpu_ns", |row| parts(row).off_cpu())
}

pub fn counter_columns<'a, Row>(
    mut table: TableOf<'a, Row>,
    waits: &ThreadTable,
    count: impl Fn(&Row, usize) -> Count,
) -> TableOf<'a, Row> {
    for (counter, name) in waits.counter_names.iter().enumerate() {
        let name = name.to_utf8();
        let is_time = name.ends_with("-clock");
        let key = name.replace('-', "_");
        let cell = |row: &Row| {
            let count = count(row, counter);
            let value = count.scaled()?;
            let text = if is_time { Nanos(value).to_string() } else { with_prefix(value) };
            Some(Cell::Shown(
                value.into(),
                format!("{}{text}", if count.is_multiplexed() { "~" } else { "" }),
            ))
        };
        table = table
            .column(&format!("{key}{}", if is_time { "_ns" } else { "" }), &name, cell)
            .data(&format!("{key}_scaled"), |row| count(row, counter).is_multiplexed());
    }
    table
}

pub fn counter_note(analysis: &Analysis, waits: &ThreadTable) -> Option<String> {
    let mut headers = analysis.census.recordings.values().map(|recording| &recording.header);
    let interval = headers.find_map(|header| header.option("counter_interval"));
    let interval = interval.filter(|_| !waits.counter_names.is_empty())?;
    Some(format!(
        "Counters were read every {interval}; ~ marks one that was multiplexed and is scaled up."
    ))
}

fn with_prefix(count: u64) -> String {
    let scaled = [(1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T"), (1e15, "P"), (1e18, "E")]
        .into_iter()
        .map(|(unit, prefix)| (count as f64 / unit, prefix))
        .find(|&(value, _)| value < 999.5);
    match scaled.filter(|_| count >= 1000) {
        Some((value, prefix)) if value < 9.995 => format!("{value:.2}{prefix}"),
        Some((value, prefix)) if value < 99.95 => format!("{value:.1}{prefix}"),
        Some((value, prefix)) => format!("{value:.0}{prefix}"),
        None => count.to_string(),
    }
}

fn in_order(analysis: &Analysis, table: &ThreadTable) -> Vec<ThreadIx> {
    let mut threads: Vec<ThreadIx> = analysis.census.selected().map(|(at, _)| at).collect();
    threads.sort_by_key(|&at| Reverse(table.stats(at).sum.time));
    threads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_three_digits_and_a_prefix() {
        assert_eq!(
            [0, 999, 1000, 45_678, 999_999, 2_500_000_000].map(with_prefix),
            ["0", "999", "1.00k", "45.7k", "1.00M", "2.50G"]
        );
    }
}
