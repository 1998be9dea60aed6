//! `longest`: the longest single waits.

use offtrace_format::Nanos;

use crate::base::words::{counted, percent, share, wall_clock};
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::full_name;
use crate::compute::tables::longest::Longest;
use crate::ingest::slice::Wait;
use crate::model::totals::Sum;
use crate::present::phrases::offset_text;
use crate::present::render::page::{Block, Cell, TableOf};

pub fn page(analysis: &Analysis, longest: &Longest) -> Vec<Block> {
    let (catalog, waits, Sum { count, time, .. }) =
        (analysis.catalog, &longest.waits, longest.total);
    let shown = percent(share(waits.iter().map(Wait::length).sum::<Nanos>(), time));
    let mut note = format!(
        "The {} longest of {}: {shown} of their {time}.",
        waits.len(),
        counted(count, "wait")
    );
    if waits.iter().any(Wait::is_cut) {
        note += " A wait marked > crosses an edge of what was observed, and so was longer.";
    }
    let unix_start = |wait: &Wait| catalog.recording_of(wait.thread).unix_time(wait.start);
    let reason = |wait: &Wait| analysis.reason(wait.kind());
    let is_estimated = |wait: &Wait| wait.kind().is_estimated;
    let table = TableOf::new("longest", waits)
        .column("duration_ns", "length", |wait| {
            Cell::Shown(
                wait.length().0.into(),
                format!("{}{}", if wait.is_cut() { ">" } else { "" }, wait.length()),
            )
        })
        .column("start_ns", "start", |wait| {
            let offset = catalog.recording_of(wait.thread).since_start(wait.start);
            Cell::Shown(offset.0.into(), offset_text(offset))
        })
        .data("start_unix_ns", unix_start)
        .shown("UTC", |wait| wall_clock(unix_start(wait), 3).get(11..23).map(str::to_owned))
        .data("blocked_ns", |wait| wait.blocked().length())
        .data("runnable_ns", |wait| wait.runnable().length())
        .data("cut_at_start", |wait| wait.is_cut_at_start)
        .data("cut_at_end", |wait| wait.is_cut_at_end)
        .column_if(catalog.has_many_hosts(), "host", "host", |wait| catalog.host_of(wait.thread))
        .column("pid", "pid", |wait| catalog.process_of(wait.thread).pid.0)
        .column("tid", "tid", |wait| catalog.threads[wait.thread].tid.0)
        .column("comm", "thread", |wait| &catalog.threads[wait.thread].comm)
        .column("state", "state", |wait| wait.state.to_string())
        .column("reason", "reason", |wait| analysis.classifier.name(reason(wait)))
        .column("waker", "woken by", |wait| Some(analysis.waker_name(wait.waker()?, reason(wait))))
        .data("waker_tid", |wait| Some(catalog.tid_of(wait.waker()?.actor)?.0))
        .column("object", "object", |wait| {
            Some(full_name(catalog, catalog.threads[wait.thread].process, wait.object?))
        })
        .column("stack", "", |wait| {
            let labels = analysis.frames(Activity::Waiting(wait.cause), wait.stack, false);
            Cell::frames(labels.iter().map(|label| &label.text))
        })
        .column_if(waits.iter().any(is_estimated), "estimated", "stack estimated", is_estimated);
    vec![Block::Note(note), table.finish()]
}
