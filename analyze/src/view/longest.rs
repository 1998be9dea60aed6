//! `longest`: the longest single waits.

use offtrace_format::Nanos;

use super::Outcome;
use super::context::{offset_text, wall_clock};
use super::warnings::Quality;
use crate::aggregate::Longest;
use crate::analysis::Analysis;
use crate::estimate::{Activity, Sum};
use crate::render::{Block, Cell, TableOf, counted, percent, share};
use crate::timeline::Wait;
use crate::{Error, Query};

pub fn run(query: &Query, limit: usize) -> Result<(Vec<Block>, Outcome), Error> {
    let mut longest = Longest::new(limit, None);
    let analysis = Analysis::run(query, &mut [&mut longest])?;
    analysis.require_match(longest.total.count > 0)?;
    let outcome =
        analysis.outcome(&Quality::of_single_waits(longest.filter.hidden_idle(&analysis.census)));
    Ok((page(&analysis, &mut longest), outcome))
}

pub fn page(analysis: &Analysis, longest: &mut Longest) -> Vec<Block> {
    let census = &analysis.census;
    let Sum { count, time, .. } = longest.total;
    let waits = longest.waits();
    let shown = percent(share(waits.iter().map(Wait::length).sum::<Nanos>(), time));
    let mut note = format!(
        "The {} longest of {}: {shown} of their {time}.",
        waits.len(),
        counted(count, "wait")
    );
    let is_cut = |wait: &Wait| wait.is_cut_at_start || wait.is_cut_at_end;
    if waits.iter().any(is_cut) {
        note += " A wait marked > crosses an edge of what was observed, and so was longer.";
    }
    let unix_start = |wait: &Wait| census.recording_of(wait.thread).unix_time(wait.start);
    let waker = |wait: &Wait| {
        Some(analysis.party(wait.wake.map(|wake| (wake.by, wake.stack))?, analysis.reason_of(wait)))
    };
    let object = |wait: &Wait| Some(analysis.object_name(wait.detail?.object?));
    let table = TableOf::new("longest", waits)
        .column("duration_ns", "length", |wait| {
            Cell::Shown(
                wait.length().0.into(),
                format!("{}{}", if is_cut(wait) { ">" } else { "" }, wait.length()),
            )
        })
        .column("start_ns", "start", |wait| {
            let offset = census.recording_of(wait.thread).since_start(wait.start);
            Cell::Shown(offset.0.into(), offset_text(offset))
        })
        .data("start_unix_ns", unix_start)
        .shown("UTC", |wait| wall_clock(unix_start(wait), 3).get(11..23).map(str::to_owned))
        .data("blocked_ns", |wait| wait.blocked().length())
        .data("runnable_ns", |wait| wait.runnable().length())
        .data("cut_at_start", |wait| wait.is_cut_at_start)
        .data("cut_at_end", |wait| wait.is_cut_at_end)
        .column_if(analysis.has_many_hosts(), "host", "host", |wait| analysis.host_of(wait.thread))
        .column("pid", "pid", |wait| census.process_of(wait.thread).pid.0)
        .column("tid", "tid", |wait| census.threads[wait.thread].tid.0)
        .column("comm", "thread", |wait| &census.threads[wait.thread].comm)
        .column("state", "state", |wait| wait.state().to_string())
        .column("reason", "reason", |wait| analysis.classifier.name(analysis.reason_of(wait)))
        .column("waker", "woken by", |wait| Some(waker(wait)?.0))
        .data("waker_tid", |wait| waker(wait)?.1)
        .column("object", "object", object)
        .column("stack", "", |wait| {
            let labels = analysis.frames_of(Activity::Waiting(wait.cause), wait.stack());
            Cell::Frames(labels.iter().map(|label| label.text.to_string()).collect())
        });
    vec![Block::Note(note), table.finish()]
}
