//! The stall that made a flight recorder write its dump.

use offtrace_format::{Nanos, Trigger, TriggerKind};

use crate::base::error::Error;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::causes::timelines::{Doing, Timelines};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::path::subject::{Scope, Subject};
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::span::Found;

#[derive(Clone, Copy, Debug)]
pub struct Fired {
    pub trigger: Trigger,
    pub subject: Subject,
    /// It had not ended when the dump did.
    pub goes_on: bool,
}

/// The last one, if the filters leave its thread and some of its time.
pub fn fired(
    analysis: &Analysis,
    context: &Context,
    pools: &Pools,
) -> Result<Option<Fired>, Error> {
    let catalog = analysis.catalog;
    let last = catalog.recordings.values().filter_map(|it| it.trigger).next_back();
    let is_selected = |&(thread, _): &(ThreadIx, _)| {
        analysis.selection.has_thread(thread) && !analysis.filter.selects_waits()
    };
    let Some((thread, trigger)) = last.filter(is_selected) else { return Ok(None) };
    let (passed, observed) = (trigger.since + trigger.limit, catalog.threads[thread].observed);
    let end = match trigger.kind {
        TriggerKind::SPAN => end_of_span(analysis, context, pools, thread, passed)?,
        _ => end_of_stall(analysis, context, thread, passed)?,
    };
    let time = Interval { start: trigger.since, end: end.max(passed) }.within(observed);
    let goes_on = time.end >= catalog.recording_of(thread).end;
    let subject = Subject { scope: Scope::Trigger, thread, time };
    Ok((!time.is_empty()).then_some(Fired { trigger, subject, goes_on }))
}

fn end_of_span(
    analysis: &Analysis,
    context: &Context,
    pools: &Pools,
    thread: ThreadIx,
    passed: Nanos,
) -> Result<Nanos, Error> {
    let mut end = None;
    SpanFinder::new(analysis, context, pools, None)?.each(|found| match found {
        Found::Span(span) if span.thread == thread && span.time.contains(passed - Nanos(1)) => {
            end = end.max(Some(span.time.end));
        }
        _ => {}
    })?;
    match end {
        Some(end) => Ok(end),
        // At least the wait that it was in belongs to it.
        None => end_of_stall(analysis, context, thread, passed),
    }
}

/// The end of the stall that the thread is in at that time, or else that time.
fn end_of_stall(
    analysis: &Analysis,
    context: &Context,
    thread: ThreadIx,
    time: Nanos,
) -> Result<Nanos, Error> {
    let (recording, mut end) = (analysis.catalog.process_of(thread).recording, time);
    let instant = Interval { start: time - Nanos(1), end: time };
    analysis.model.walk_backward((recording, instant), |segment| {
        let timelines = Timelines::new(context, segment);
        if let Doing::Blocked(at) | Doing::Runnable(at) = timelines.doing(thread, time).0 {
            end = timelines.wait(timelines.last_retry(at)).end;
        }
    })?;
    Ok(end)
}
