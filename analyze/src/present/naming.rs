//! How sentences and tables name threads and places.

use crate::base::ids::{StackIx, ThreadIx};
use crate::base::words::frame;
use crate::compute::activity::{Activity, RUN_QUEUE, THROTTLED};
use crate::compute::analysis::Analysis;
use crate::ingest::slice::{Actor, Cause, WaitKind, Waker};
use crate::present::phrases::joined;
use crate::present::render::text::ARROW;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::symbolize::labels::Label;

pub fn thread(analysis: &Analysis, thread: ThreadIx) -> String {
    actor(analysis, Actor::Thread(thread))
}

pub fn actor(analysis: &Analysis, actor: Actor) -> String {
    let name = comm(analysis, actor);
    match (actor, analysis.catalog.tid_of(actor)) {
        (Actor::Outsider(_), Some(tid)) => format!("{name} (tid {tid}, not recorded)"),
        (_, Some(tid)) => format!("{name} (tid {tid})"),
        (_, None) => name,
    }
}

pub fn comm(analysis: &Analysis, actor: Actor) -> String {
    analysis.waker_name(Waker { actor, stack: None }, ReasonIx::OTHER)
}

/// ` in a → b`, or nothing.
pub fn place(analysis: &Analysis, kind: WaitKind) -> String {
    let caveat = if kind.is_estimated { " (estimated stack)" } else { "" };
    let frames = kind.stack.map(|stack| analysis.classifier.key_frames(stack)).unwrap_or_default();
    if frames.is_empty() { String::new() } else { format!(" in {}{caveat}", frames.join(ARROW)) }
}

/// As in a folded line.
pub fn stack_of_wait(
    analysis: &Analysis,
    thread: ThreadIx,
    kind: WaitKind,
    is_runnable: bool,
) -> String {
    let mut labels = analysis.frames(Activity::Waiting(kind.cause), kind.stack, kind.is_estimated);
    labels.extend((is_runnable && kind.cause == Cause::Slept).then(|| Label::marker(RUN_QUEUE)));
    labels.extend((is_runnable && kind.is_throttled).then(|| Label::marker(THROTTLED)));
    folded(analysis, thread, &labels)
}

pub fn stack_of(
    analysis: &Analysis,
    thread: ThreadIx,
    activity: Activity,
    stack: Option<StackIx>,
) -> String {
    folded(analysis, thread, &analysis.frames(activity, stack, false))
}

fn folded(analysis: &Analysis, thread: ThreadIx, labels: &[Label]) -> String {
    let name = Label::marker(&frame(&analysis.catalog.threads[thread].comm.to_utf8()));
    joined([&name].into_iter().chain(labels), ";")
}
