//! Turns a profile into weighted stacks, for every output that draws or lists them.

use std::rc::Rc;

use offtrace_format::State;

use super::profile::{FacetValue, Key, Profile};
use crate::compute::common::activity::{
    Activity, NO_WAKEUP, RUN_QUEUE, THROTTLED, runnable_reason,
};
use crate::compute::common::analysis::Analysis;
use crate::ingest::slice::{Actor, Cause};
use crate::query::choices::Weight;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::symbolize::labels::{Label, LabelKind};

/// Its labels are made when they are needed: those of all deep stacks would fill the memory.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub key: Key,
    /// It is the part of its waits after the wake-up.
    is_run_queue: bool,
    shows_waker: bool,
    /// A wait that has two lines counts in the first.
    pub waits: u64,
    /// Nanoseconds, or a count.
    pub weight: u64,
}

/// Which tower a frame belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Waiting,
    Running,
    Waker,
}

pub fn lines(profile: &Profile, weight: Weight, shows_wakers: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    for (key, sums) in profile.rows().filter(|(key, _)| key.activity.has(weight)) {
        let has_slept = key.activity == Activity::Waiting(Cause::Slept);
        let (own, queued) = match weight {
            Weight::Count => (sums.whole.count, 0),
            _ if has_slept => (sums.blocked.time.0, sums.runnable.time.0),
            _ => (sums.whole.time.0, 0),
        };
        let waits = if key.activity == Activity::Running { 0 } else { sums.whole.count };
        let line = Line { key, is_run_queue: false, shows_waker: false, waits, weight: own };
        if queued > 0 {
            let waits = if own > 0 { 0 } else { waits };
            lines.push(Line { is_run_queue: true, waits, weight: queued, ..line });
        }
        lines.extend((own > 0).then_some(Line { shows_waker: shows_wakers && has_slept, ..line }));
    }
    lines
}

impl Line {
    pub fn is_running(&self) -> bool {
        self.key.activity == Activity::Running
    }

    pub fn state(&self) -> State {
        if self.is_run_queue { State::RUNNABLE } else { self.key.state }
    }

    pub fn reason(&self, analysis: &Analysis) -> Option<ReasonIx> {
        self.key.kind().map(|kind| {
            if self.is_run_queue { runnable_reason(kind) } else { analysis.reason(kind) }
        })
    }

    /// The same, for an output that says in another way what is estimated.
    pub fn unmarked(self) -> Self {
        Self { key: Key { is_estimated: false, ..self.key }, ..self }
    }

    /// From the root to the leaf.
    pub fn frames(&self, analysis: &Analysis) -> Vec<Label> {
        let mut frames = analysis.frames(self.key.activity, self.key.stack, self.key.is_estimated);
        frames.extend(self.is_run_queue.then(|| Label::marker(RUN_QUEUE)));
        let is_runnable = self.is_run_queue || self.key.activity != Activity::Waiting(Cause::Slept);
        frames.extend((is_runnable && self.key.is_throttled).then(|| Label::marker(THROTTLED)));
        frames
    }

    /// The thread's name and its frames; then `--`, the waker's from leaf to root, and its name.
    pub fn labels(&self, analysis: &Analysis) -> Vec<(Label, Side)> {
        let name = thread_label(analysis.catalog.threads[self.key.thread].comm.to_utf8());
        let side = if self.is_running() { Side::Running } else { Side::Waiting };
        let mut labels = vec![(name, Side::Waiting)];
        labels.extend(self.frames(analysis).into_iter().map(|label| (label, side)));
        if self.shows_waker {
            let waker = [Label::marker("--")].into_iter().chain(self.waker_labels(analysis));
            labels.extend(waker.map(|label| (label, Side::Waker)));
        }
        labels
    }

    fn waker_labels(&self, analysis: &Analysis) -> Vec<Label> {
        let (Some(FacetValue::Waker(waker)), Some(reason)) =
            (self.key.facet, self.reason(analysis))
        else {
            return vec![Label::marker(NO_WAKEUP)];
        };
        let frames = waker.stack.map(|stack| match waker.actor {
            Actor::HardInterrupt | Actor::SoftInterrupt | Actor::Timer => {
                analysis.stacks.interrupt_labels(stack)
            }
            _ => analysis.stacks.labels(stack, false),
        });
        let name = thread_label(analysis.waker_name(waker, reason));
        frames.into_iter().flatten().rev().chain([name]).collect()
    }
}

fn thread_label(name: String) -> Label {
    Label { text: Rc::from(name), kind: LabelKind::Thread, origin: None }
}
