//! `diff`: what got slower from one trace to another.

use std::io::{self, Write};

use offtrace_format::Nanos;

use super::stacks::merged_note;
use crate::base::words::{grouped, percent, share};
use crate::compute::gate::figure::{Figure, Subject};
use crate::compute::profiles::diff::{Changes, DiffSide, Pair, growth};
use crate::compute::profiles::flame::FlameGraph;
use crate::model::totals::Sum;
use crate::present::render::difference;
use crate::present::render::flamegraph::Heading;
use crate::present::render::page::{Block, Cell, TableOf};
use crate::query::choices::{By, Weight};
use crate::query::diff::Diff;

pub fn total_change(diff: &Diff, totals: Pair) -> String {
    format!(
        "{}{} went from {} to {} ({})",
        diff.weight.noun(),
        if diff.per_second { " in each second" } else { "" },
        amount(diff, totals[0]),
        amount(diff, totals[1]),
        growth_text(totals)
    )
}

pub fn missing_debug_file((module, side): (String, usize)) -> String {
    let side = ["earlier", "later"][side];
    format!(
        "only the {side} {module} lacks a debug file, so its stacks will not match; give it with --debug-dir"
    )
}

pub fn page(changes: &Changes, diff: &Diff, in_all: &str) -> Vec<Block> {
    let unit = match (diff.weight, diff.per_second) {
        (Weight::Count, _) => "waits",
        (_, true) => "ns_per_second",
        (_, false) => "ns",
    };
    let cell = |number: u64| Cell::Shown(number.into(), amount(diff, number));
    let has_estimates = changes.rows.iter().any(|(_, change)| change.estimated != [Nanos::ZERO; 2]);
    let table = TableOf::new("diff", &changes.rows)
        .column(&format!("change_{unit}"), "change", |(_, change)| {
            let [before, after] = change.amounts;
            let text = signed(diff, change.amounts);
            Cell::Shown(after.cast_signed().wrapping_sub(before.cast_signed()).into(), text)
        })
        .data("growth", |(_, change)| {
            Some(growth(change.amounts)).filter(|growth| growth.is_finite()).map(Cell::Share)
        })
        .shown("", |(_, change)| Cell::Shown(0.into(), growth_text(change.amounts)))
        .column(&format!("before_{unit}"), "before", |(_, change)| cell(change.amounts[0]))
        .column(&format!("after_{unit}"), "after", |(_, change)| cell(change.amounts[1]));
    let table = match diff.by {
        By::Stack => table.column("comm", "thread", |((name, _), _)| name.as_str()).column(
            "stack",
            "",
            |((_, frames), _)| Cell::frames(frames),
        ),
        by => table.column(by.noun(), by.noun(), |((name, _), _)| name.as_str()),
    };
    let table = table
        .column_if(has_estimates, "estimated_before_ns", "estimated before", |(_, of)| {
            of.estimated[0]
        })
        .column_if(has_estimates, "estimated_after_ns", "estimated after", |(_, of)| {
            of.estimated[1]
        });
    let table = counts_and_means(table, diff.weight == Weight::OffCpu, |(_, of)| of.sums);
    let note = format!(
        "In all, {in_all}. The {} largest of {} changes by {}:",
        changes.rows.len(),
        grouped(changes.row_count as u64),
        diff.by.noun()
    );
    vec![Block::Note(note), table.finish()]
}

/// The rows are each group's mean and then its 99th percentile.
pub fn spans_page(figures: &[(Figure, bool)], limit: usize) -> Vec<Block> {
    let rows = Vec::from_iter(figures.chunks(2).take(limit));
    let mut table =
        TableOf::new("diff", &rows).column("name", "spans", |row| match &row[0].0.subject {
            Subject::Spans(name) => name.as_str(),
            _ => "",
        });
    table = counts_and_means(table, true, |row| row[0].0.sums);
    for (side, (key, heading)) in
        [("before", "p99 before"), ("after", "after")].into_iter().enumerate()
    {
        table =
            table.column(&format!("{key}_p99_ns"), heading, |row| Nanos(row[1].0.medians()[side]));
    }
    vec![table.finish()]
}

fn counts_and_means<'a, Row>(
    table: TableOf<'a, Row>,
    is_shown: bool,
    sums: impl Fn(&Row) -> [Sum; 2],
) -> TableOf<'a, Row> {
    table
        .column_if(is_shown, "before_count", "count before", |row| sums(row)[0].count)
        .column_if(is_shown, "after_count", "after", |row| sums(row)[1].count)
        .column_if(is_shown, "before_mean_ns", "mean before", |row| sums(row)[0].mean())
        .column_if(is_shown, "after_mean_ns", "after", |row| sums(row)[1].mean())
}

pub fn draw(
    graph: &FlameGraph,
    sides: &[DiffSide; 2],
    diff: &Diff,
    in_all: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [before, after] =
        sides.each_ref().map(|side| share(side.quality.estimated, side.quality.total));
    let estimated = (before + after > 0.0).then(|| {
        format!("Estimated stacks: {} before, {} after.", percent(before), percent(after))
    });
    let legend = "A stack is as wide as where it was larger.";
    let notes =
        Vec::from_iter([legend.to_owned()].into_iter().chain(estimated).chain(merged_note(graph)));
    let heading = Heading {
        title: format!("In all, {in_all}"),
        subtitle: notes.join(" "),
        counts: diff.weight == Weight::Count,
    };
    let tooltip = |pair: Pair| {
        let [before, after] = pair.map(|of| amount(diff, of));
        format!(
            "before {before}, after {after}, change {}, {}",
            signed(diff, pair),
            growth_text(pair)
        )
    };
    difference::write(graph, heading, tooltip, out)
}

pub(super) fn amount(diff: &Diff, amount: u64) -> String {
    if diff.weight == Weight::Count { grouped(amount) } else { Nanos(amount).to_string() }
}

fn signed(diff: &Diff, [before, after]: Pair) -> String {
    let sign = ["-", "", "+"][(after.cmp(&before) as isize + 1) as usize];
    format!("{sign}{}", amount(diff, after.abs_diff(before)))
}

pub(super) fn growth_text(pair: Pair) -> String {
    match pair {
        [0, (1..)] => "new".to_owned(),
        [(1..), 0] => "gone".to_owned(),
        _ => format!("{:+.1}%", growth(pair) * 100.0),
    }
}
