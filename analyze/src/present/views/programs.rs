//! `top --by program` and `diff --by program`: wall-clock time by program.

use std::cmp::Reverse;

use indexmap::IndexMap;
use offtrace_format::Nanos;

use crate::base::words::{grouped, share};
use crate::compute::tables::programs::ProgramRow;
use crate::present::render::page::{Block, Cell, TableOf};

const METHOD: &str = "Runs side by side count once, and the time in which a program only waits for its children is theirs.";

pub fn top_page(rows: &[ProgramRow], duration: Nanos, limit: usize) -> Vec<Block> {
    let shown = &rows[..rows.len().min(limit)];
    let table = TableOf::new("top", shown)
        .column("share", "share", |row| Cell::Share(share(row.own, duration)))
        .column("total_ns", "wall time", |row| row.own)
        .column("alive_ns", "with children", |row| row.alive)
        .column("count", "runs", |row| row.runs.count)
        .column("mean_ns", "mean", |row| row.runs.mean())
        .column("max_ns", "max", |row| row.runs.max)
        .column("on_cpu_ns", "on CPU", |row| row.on_cpu)
        .column("program", "program", |row| row.program.as_str());
    let note = format!(
        "Top {} of {} by program, in {duration} of wall-clock time. {METHOD}",
        shown.len(),
        grouped(rows.len() as u64)
    );
    vec![Block::Note(note), table.finish()]
}

/// Each pair is before and after.
pub fn diff_page(sides: [&[ProgramRow]; 2], durations: [Nanos; 2], limit: usize) -> Vec<Block> {
    let mut changes = IndexMap::<&str, [(Nanos, u64); 2]>::new();
    for (side, rows) in sides.into_iter().enumerate() {
        rows.iter().for_each(|row| {
            changes.entry(&row.program).or_default()[side] = (row.own, row.runs.count)
        });
    }
    let change = |[before, after]: &[(Nanos, u64); 2]| {
        after.0.0.cast_signed().wrapping_sub(before.0.0.cast_signed())
    };
    let (count, mut rows) = (changes.len(), Vec::from_iter(changes));
    rows.sort_by_key(|(_, pair)| Reverse(change(pair).unsigned_abs()));
    rows.truncate(limit);
    rows.sort_by_key(|(_, pair)| Reverse(change(pair)));
    let table = TableOf::new("diff", &rows)
        .column("change_ns", "change", |(_, pair)| {
            let sign = if change(pair) < 0 { '-' } else { '+' };
            Cell::Shown(
                change(pair).into(),
                format!("{sign}{}", Nanos(change(pair).unsigned_abs())),
            )
        })
        .column("before_ns", "before", |(_, pair)| pair[0].0)
        .column("after_ns", "after", |(_, pair)| pair[1].0)
        .column("before_count", "runs before", |(_, pair)| pair[0].1)
        .column("after_count", "runs after", |(_, pair)| pair[1].1)
        .column("program", "program", |&(program, _)| program);
    let [before, after] = durations;
    let note = format!(
        "In all, wall-clock time went from {before} to {after}. {METHOD} The {} largest of {} changes by program:",
        rows.len(),
        grouped(count as u64)
    );
    vec![Block::Note(note), table.finish()]
}
