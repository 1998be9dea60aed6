//! `top`: time summed by one key.

use offtrace_format::Nanos;

use crate::base::words::{grouped, percent};
use crate::compute::common::activity::NO_WAKEUP;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::top::{Amounts, Key, Top};
use crate::present::phrases::{UNENDED_WAITS, wakeup_note};
use crate::present::render::page::{Block, Cell, TableOf};
use crate::query::choices::{By, Weight};

type Row = (Key, Amounts);

pub fn page(analysis: &Analysis, top: &Top) -> Vec<Block> {
    let Top { by, weight, .. } = *top;
    let has_waits = weight != Weight::OnCpu;
    let splits_waits = by == By::Reason || by.is_about_waits();
    let unless_zero = |time: Nanos| Some(time).filter(|&time| time > Nanos::ZERO);
    let table = TableOf::new("top", &top.rows)
        .column("share", "share", |(_, row)| Cell::Share(top.share(row)))
        .column("total_ns", "total", |(_, row)| row.sums.whole.time);
    let table = if by == By::Function {
        table.column("self_ns", "self", |(_, row)| row.own)
    } else {
        table
    };
    let table = table
        .column_if(has_waits, "count", "waits", |(_, row)| row.sums.whole.count)
        .column_if(has_waits, "mean_ns", "mean", |(_, row)| row.sums.mean_wait())
        .column_if(has_waits, "max_ns", "max", |(_, row)| unless_zero(row.sums.whole.max))
        .data("blocked_ns", |(_, row)| row.sums.blocked.time)
        .column_if(has_waits && !splits_waits, "runnable_ns", "runnable", |(_, row)| {
            row.sums.runnable.time
        })
        .column_if(top.has_estimates, "estimated_ns", "estimated", |(_, row)| row.estimated);
    let note =
        if has_waits { format!("{} {}", note(top), wakeup_note(analysis)) } else { note(top) };
    let has_unwoken = by == By::Waker && top.rows.iter().any(|(key, _)| key.name == NO_WAKEUP);
    let note = if has_unwoken { format!("{note} {UNENDED_WAITS}") } else { note };
    vec![Block::Note(note), key_columns(table, analysis, by).finish()]
}

fn note(top: &Top) -> String {
    let Top { by, weight, total, lost, .. } = *top;
    let known = total.time - lost;
    let mut whole = match (weight, by) {
        (Weight::Count, _) => format!("{} waits", grouped(total.count)),
        (_, By::Holder) => format!("{known} blocked on locks"),
        (_, By::Object | By::Waker | By::Peer) => format!("{known} of blocked time"),
        (_, By::Preemptor) => format!("{known} of preempted time"),
        _ => format!("{known} of {}", weight.noun()),
    };
    if lost > Nanos::ZERO {
        whole += &format!(" and {lost} that was lost");
    }
    let shown =
        format!("Top {} of {} by {}", top.rows.len(), grouped(top.row_count as u64), by.noun());
    match by {
        By::Function => {
            format!("{shown}, out of {whole}; a function's total includes those it calls.")
        }
        By::Holder if top.rows.iter().any(|(_, row)| row.inferred > Nanos::ZERO) => format!(
            "{shown}: {} of {whole}. Where a lock names no owner, its holder is inferred from who woke the waiters.",
            percent(top.shown_share())
        ),
        By::Preemptor => format!(
            "{shown}: {} of {whole}. A whole wait goes to the thread that ran next; `path` says who kept the CPU.",
            percent(top.shown_share())
        ),
        _ => format!("{shown}: {} of {whole}.", percent(top.shown_share())),
    }
}

fn key_columns<'a>(table: TableOf<'a, Row>, analysis: &'a Analysis, by: By) -> TableOf<'a, Row> {
    let catalog = analysis.catalog;
    let name = |row: &'a Row| row.0.name.as_str();
    let process = |row: &Row| Some(&catalog.processes[row.0.process?]);
    let host = |row: &Row| {
        let recording =
            process(row).map(|process| process.recording).or(row.0.actor.map(|of| of.0));
        Some(&catalog.recordings[recording?].header.host)
    };
    let has_ids =
        matches!(by, By::Thread | By::Process) || (by.is_about_waits() && by != By::Device);
    let table = if has_ids {
        table.column_if(catalog.has_many_hosts(), "host", "host", host)
    } else {
        table
    };
    let pid = |row: &Row| Some(process(row)?.pid.0);
    match by {
        By::Stack => table
            .column("reason", "reason", |row| {
                row.0.reason.map(|reason| analysis.classifier.name(reason))
            })
            .column("comm", "thread", name)
            .column("stack", "", |row| Cell::frames(&row.0.frames)),
        By::Thread => table
            .column("pid", "pid", pid)
            .column("tid", "tid", |row| Some(catalog.threads[row.0.thread?].tid.0))
            .column("comm", "thread", name),
        By::Process => table.column("pid", "pid", pid).column("comm", "process", name).column(
            "title",
            "command line",
            |row| process(row)?.title.as_deref(),
        ),
        By::Object => table.column("pid", "pid", pid).column("object", "object", name),
        By::Waker | By::Preemptor => table
            .column("tid", "tid", |row| Some(row.0.actor?.1.0))
            .column(by.noun(), by.noun(), name),
        By::Holder => table
            .column("inferred_ns", "inferred", |row| row.1.inferred)
            .column("tid", "tid", |row| Some(row.0.actor?.1.0))
            .column("holder", "holder", name),
        By::Peer => {
            table.column("pid", "pid", |row| Some(row.0.actor?.1.0)).column("peer", "peer", name)
        }
        By::Function | By::Reason | By::Host | By::Program | By::Device | By::Pod => {
            table.column(by.noun(), by.noun(), name)
        }
    }
}
