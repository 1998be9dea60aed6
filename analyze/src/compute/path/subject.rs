//! Chooses the thread and the time that a path explains.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use crate::base::error::Error;
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::causes::timelines::{Doing, Timelines};
use crate::compute::common::analysis::Analysis;
use crate::compute::requests::directory::Directory;
use crate::compute::requests::request::{Breakdown, Request};
use crate::compute::requests::tracker::each_request;
use crate::compute::spans::span::span_id;
use crate::compute::tables::longest::is_stall;
use crate::model::catalog::Catalog;
use crate::query::span::SpanId;
use crate::stacks::classify::roles::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Command,
    Thread,
    Wait,
    WorstStall,
    Span,
    /// The stall that fired one.
    Trigger,
}

#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub scope: Scope,
    pub thread: ThreadIx,
    pub time: Interval,
}

/// The process that the recorder launched.
pub fn command_process(catalog: &Catalog) -> Option<ProcessIx> {
    let is_command =
        catalog.recordings.len() == 1 && catalog.recordings.values().all(|of| of.is_of_command());
    // Every other process is forked, or in a window shows its parent.
    let (first, process) = catalog.processes.iter().next().filter(|_| is_command)?;
    let has_parent = |pid| catalog.processes.values().any(|other| other.pid == pid);
    (!process.was_forked && !process.parent_pid.is_some_and(has_parent)).then_some(first)
}

/// The launched command, if its process is selected.
pub fn command(analysis: &Analysis) -> Option<Subject> {
    let process = command_process(analysis.catalog)?;
    let threads = || analysis.threads().filter(|(_, thread)| thread.process == process);
    let start = threads().map(|(_, thread)| thread.observed.start).min()?;
    // When a process exits, its other threads may be the last to go.
    let is_leader = |at| at == analysis.catalog.processes[process].leader;
    let grace = |at| if is_leader(at) { Nanos::from_millis(10) } else { Nanos::ZERO };
    let (thread, _) = threads().max_by_key(|&(at, thread)| thread.observed.end + grace(at))?;
    let end = analysis.catalog.threads[thread].observed.end;
    Some(Subject { scope: Scope::Command, thread, time: Interval { start, end } })
}

pub fn thread(catalog: &Catalog, thread: ThreadIx) -> Subject {
    Subject { scope: Scope::Thread, thread, time: catalog.threads[thread].observed }
}

/// The thread that the filters pick out. Of those that had one tid, it is the longest-lived.
pub fn only_thread(analysis: &Analysis) -> Option<Subject> {
    let (filter, alive) =
        (analysis.filter, analysis.threads().filter(|(_, it)| !it.observed.is_empty()));
    let is_one = filter.selects_threads() && alive.count() == 1 || filter.tids.len() == 1;
    longest_lived(analysis).filter(|_| is_one)
}

pub fn longest_lived(analysis: &Analysis) -> Option<Subject> {
    let (at, _) = analysis.threads().max_by_key(|&(at, it)| (it.observed.length(), Reverse(at)))?;
    Some(thread(analysis.catalog, at)).filter(|it| !it.time.is_empty())
}

/// The request that has this id, if a selected thread answered or made one.
pub fn request(
    analysis: &Analysis,
    context: &Context,
    id: SpanId,
) -> Result<Option<(Subject, Breakdown, Directory)>, Error> {
    let mut found = None;
    let directory = each_request(analysis.model, context, |request| {
        let Request { thread, time, .. } = *request;
        if time.length() == id.length
            && span_id(analysis.catalog, thread, time) == id
            && analysis.selection.has_thread(thread)
        {
            found = Some((Subject { scope: Scope::Span, thread, time }, request.breakdown.clone()));
        }
    })?;
    Ok(found.map(|(subject, breakdown)| (subject, breakdown, directory)))
}

/// `None` unless a selected thread of its id was observed for all of its time.
pub fn span(analysis: &Analysis, id: SpanId) -> Option<Subject> {
    analysis.threads().filter(|(_, it)| it.tid == id.tid).find_map(|(thread, it)| {
        let start = analysis.catalog.recording_of(thread).header.start + id.start;
        let time = Interval { start, end: start + id.length };
        (time.within(it.observed) == time).then_some(Subject { scope: Scope::Span, thread, time })
    })
}

/// The stall that a selected thread is in at a moment. Of several threads, the worst off is taken.
pub fn wait_at(
    analysis: &Analysis,
    context: &Context,
    unix: Nanos,
) -> Result<Option<Subject>, Error> {
    let (catalog, mut found) = (analysis.catalog, Vec::new());
    for (at, recording) in catalog.recordings.iter() {
        let time = unix + recording.header.start - recording.header.start_unix;
        let instant = Interval { start: time, end: time + Nanos(1) };
        let is_alive = |&(thread, _): &(ThreadIx, _)| {
            catalog.process_of(thread).recording == at
                && catalog.threads[thread].observed.contains(time)
        };
        analysis.model.walk_backward((at, instant), |segment| {
            let timelines = Timelines::new(context, segment);
            for (thread, _) in analysis.threads().filter(is_alive) {
                // Between two retries the thread runs for a moment, and its stall goes on.
                let doing = match timelines.stall_at(thread, instant.end) {
                    Some(wait) => Doing::Blocked(wait),
                    None => timelines.doing(thread, instant.end).0,
                };
                let (Doing::Blocked(wait) | Doing::Runnable(wait)) = doing else { continue };
                let end = timelines.wait(timelines.last_retry(wait)).end;
                let time = Interval { end, ..timelines.stall(wait) }.within(segment.window);
                let traits = timelines.traits(wait).filter(|_| doing == Doing::Blocked(wait));
                let has_work = traits.is_none_or(|of| !matches!(of.role, Role::Idle | Role::Join));
                let is_forced = traits.is_none_or(|of| is_stall(of.reason)) && has_work;
                let is_parked = time == catalog.threads[thread].observed && !is_forced;
                let rank = (has_work && !is_parked, is_forced, time.length(), Reverse(thread));
                found.push((rank, Subject { scope: Scope::Wait, thread, time }));
            }
        })?;
    }
    Ok(found.into_iter().max_by_key(|&(rank, _)| rank).map(|(_, subject)| subject))
}
