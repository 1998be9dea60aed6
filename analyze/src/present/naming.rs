//! How sentences and tables name threads and places.

use crate::base::ids::{StackIx, ThreadIx};
use crate::base::words::frame;
use crate::compute::common::activity::{Activity, RUN_QUEUE, THROTTLED, runnable_reason};
use crate::compute::common::analysis::Analysis;
pub use crate::compute::common::names::{actor, comm, thread};
pub use crate::compute::common::places::place;
use crate::compute::path::step::Part;
use crate::ingest::slice::{Cause, WaitKind};
use crate::present::phrases::joined;

use crate::stacks::symbolize::labels::Label;

/// As in a folded line.
pub fn stack_of_wait(
    analysis: &Analysis,
    thread: ThreadIx,
    kind: WaitKind,
    is_runnable: bool,
) -> String {
    let part = if is_runnable { Part::Runnable } else { Part::Blocked };
    stack_of_part(analysis, &analysis.catalog.threads[thread].comm.to_utf8(), part(kind, None))
}

/// The same without the thread.
pub fn frames_of_wait(analysis: &Analysis, kind: WaitKind) -> String {
    joined(&labels(analysis, Part::Blocked(kind, None)), ";")
}

pub fn stack_of_part(analysis: &Analysis, comm: &str, part: Part) -> String {
    folded(comm, &labels(analysis, part))
}

pub fn stack_of(
    analysis: &Analysis,
    thread: ThreadIx,
    activity: Activity,
    stack: Option<StackIx>,
) -> String {
    folded(
        &analysis.catalog.threads[thread].comm.to_utf8(),
        &analysis.frames(activity, stack, false),
    )
}

pub fn labels(analysis: &Analysis, part: Part) -> Vec<Label> {
    let Some(kind) = part.kind() else {
        let activity = if part == Part::OnCpu { Activity::Running } else { Activity::Lost };
        return analysis.frames(activity, None, false);
    };
    let is_runnable = matches!(part, Part::Runnable(..));
    let mut labels = analysis.frames(Activity::Waiting(kind.cause), kind.stack, kind.is_estimated);
    labels.extend((is_runnable && kind.cause == Cause::Slept).then(|| Label::marker(RUN_QUEUE)));
    labels.extend((is_runnable && kind.is_throttled).then(|| Label::marker(THROTTLED)));
    labels
}

fn folded(comm: &str, labels: &[Label]) -> String {
    joined([&Label::marker(&frame(comm))].into_iter().chain(labels), ";")
}

pub fn reason_of_part<'a>(analysis: &'a Analysis, part: Part) -> Option<&'a str> {
    Some(analysis.classifier.name(match part {
        Part::Runnable(kind, _) => runnable_reason(kind),
        Part::Blocked(kind, _) => analysis.reason(kind),
        Part::OnCpu | Part::Unknown => return None,
    }))
}

/// For people.
pub fn doing(analysis: &Analysis, part: Part) -> String {
    let other = |word, actor: Option<_>| {
        actor.map(|actor| format!(" {word} {}", self::actor(analysis, actor))).unwrap_or_default()
    };
    match part {
        Part::OnCpu => "running".into(),
        Part::Unknown => "not seen".into(),
        Part::Runnable(kind, _) if kind.is_throttled => "throttled".into(),
        Part::Runnable(_, rival) => format!("waiting for a CPU{}", other("behind", rival)),
        Part::Blocked(kind, waker) => {
            let reason = analysis.classifier.name(analysis.reason(kind));
            format!("{reason}{}{}", place(analysis, kind), other("for", waker))
        }
    }
}

/// For programs.
pub fn part(part: Part) -> &'static str {
    match part {
        Part::OnCpu => "on_cpu",
        Part::Runnable(..) => "runnable",
        Part::Blocked(..) => "blocked",
        Part::Unknown => "unknown",
    }
}
