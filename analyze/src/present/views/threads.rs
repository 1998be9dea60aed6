//! `threads`: each thread's waits and the four parts of its time.

use offtrace_format::Nanos;

use crate::base::ids::ThreadIx;
use crate::base::words::counted;
use crate::compute::common::analysis::Analysis;
use crate::compute::tables::threads::ThreadWaits;
use crate::model::catalog::Parts;
use crate::model::totals::CounterTotal;
use crate::present::phrases::wakeup_note;
use crate::present::render::page::{Block, Cell, TableOf};

pub fn page(analysis: &Analysis, waits: &ThreadWaits, limit: usize) -> Vec<Block> {
    let (catalog, mut threads) = (analysis.catalog, waits.ranked(analysis));
    let mut note = format!("{} in {}.", counted(threads.len(), "thread"), catalog.duration());
    if threads.len() > limit {
        threads.truncate(limit);
        note += &format!(" These {limit} waited longest.");
    }
    let stats = |at: &ThreadIx| waits.of(*at);
    let table = TableOf::new("threads", &threads)
        .column_if(catalog.has_many_hosts(), "host", "host", |&at| catalog.host_of(at))
        .column("pid", "pid", |&at| catalog.process_of(at).pid.0)
        .column("tid", "tid", |&at| catalog.threads[at].tid.0)
        .column("comm", "thread", |&at| &catalog.threads[at].comm)
        .column("waits", "waits", |at| stats(at).sum.count)
        .column("total_wait_ns", "total", |at| stats(at).sum.time)
        .column("avg_wait_ns", "mean", |at| stats(at).sum.mean().unwrap_or_default())
        .column("p50_wait_ns", "p50", |at| stats(at).p50)
        .column("p99_wait_ns", "p99", |at| stats(at).p99)
        .column("max_wait_ns", "max", |at| stats(at).sum.max)
        .column("observed_ns", "observed", |&at| catalog.threads[at].observed.length());
    let table = part_columns(table, |&at| catalog.threads[at].parts);
    let table =
        counter_columns(table, analysis, |&at, counter| analysis.model.totals.counter(at, counter));
    let note = [Some(note), Some(wakeup_note(analysis)), counter_note(analysis)];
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
    analysis: &Analysis,
    count: impl Fn(&Row, usize) -> CounterTotal,
) -> TableOf<'a, Row> {
    for (counter, name) in analysis.model.totals.counter_names.iter().enumerate() {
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

pub fn counter_note(analysis: &Analysis) -> Option<String> {
    let mut headers = analysis.catalog.recordings.values().map(|recording| &recording.header);
    let interval = headers.find_map(|header| header.option("counter_interval"));
    let interval = interval.filter(|_| !analysis.model.totals.counter_names.is_empty())?;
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
