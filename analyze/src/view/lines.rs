//! Turns a profile into weighted stacks of labels, for every output that draws or lists stacks.

use std::rc::Rc;

use crate::aggregate::{Entry, Profile};
use crate::analysis::Analysis;
use crate::estimate::Activity;
use crate::index::ThreadIx;
use crate::render::flamegraph::Side;
use crate::symbolize::{Label, LabelKind};
use crate::timeline::{Cause, Party};

pub const RUN_QUEUE: &str = "[run queue]";

/// What a stack weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Weight {
    /// Time blocked or runnable
    #[default]
    OffCpu,
    /// Time running; it has stacks if recorded with --on-cpu
    OnCpu,
    /// Both, which is all observed time
    Wall,
    /// The number of waits
    Count,
}

impl Weight {
    pub(crate) fn takes(self, activity: Activity) -> bool {
        match activity {
            Activity::Waiting(_) => self != Self::OnCpu,
            Activity::Running => matches!(self, Self::OnCpu | Self::Wall),
            Activity::Lost => self != Self::Count,
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::OffCpu => "off-CPU time",
            Self::OnCpu => "on-CPU time",
            Self::Wall => "wall-clock time",
            Self::Count => "waits",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Line {
    pub thread: ThreadIx,
    /// The thread's name, then its stack from the root to the leaf.
    pub labels: Vec<Label>,
    /// `--`, the waker's stack from the leaf to the root, and its name.
    pub waker: Vec<Label>,
    pub is_running: bool,
    /// Nanoseconds, or a count.
    pub weight: u64,
}

impl Line {
    pub fn all_labels(&self) -> impl Iterator<Item = &Label> {
        self.labels.iter().chain(&self.waker)
    }

    pub fn sided_labels(&self) -> impl Iterator<Item = (&Label, Side)> {
        let side = if self.is_running { Side::Running } else { Side::Waiting };
        let own = self.labels.iter().map(move |label| (label, side));
        own.chain(self.waker.iter().map(|label| (label, Side::Waker)))
    }
}

impl Analysis {
    pub fn lines(&self, profile: &Profile, weight: Weight, wakers: bool) -> Vec<Line> {
        let mut lines = Vec::new();
        for entry in profile.entries().filter(|entry| weight.takes(entry.kind.activity)) {
            let Entry { thread, kind, sums } = entry;
            let (own, queued) = match (weight, kind.activity) {
                (Weight::Count, _) => (sums.whole.count, 0),
                (_, Activity::Waiting(Cause::Slept)) => (sums.blocked.time.0, sums.runnable.time.0),
                _ => (sums.whole.time.0, 0),
            };
            let mut labels = vec![thread_label(self.census.threads[thread].comm.to_utf8())];
            labels.extend(self.frames(&entry));
            let is_running = kind.activity == Activity::Running;
            if queued > 0 {
                let labels = labels.iter().cloned().chain([Label::marker(RUN_QUEUE)]).collect();
                lines.push(Line { thread, labels, waker: Vec::new(), is_running, weight: queued });
            }
            if own > 0 {
                let has_waker = wakers && kind.activity == Activity::Waiting(Cause::Slept);
                let waker = if has_waker { self.waker_labels(&entry) } else { Vec::new() };
                lines.push(Line { thread, labels, waker, is_running, weight: own });
            }
        }
        lines
    }

    /// An entry's stack, with the leaf that says what stands in for one or follows it.
    pub fn frames(&self, entry: &Entry) -> Vec<Label> {
        self.frames_of(entry.kind.activity, entry.kind.stack)
    }

    pub fn frames_of(
        &self,
        activity: Activity,
        stack: Option<crate::index::StackIx>,
    ) -> Vec<Label> {
        let labels = stack.map(|stack| self.stacks.labels(stack, activity == Activity::Running));
        let leaf = match (activity, &labels) {
            (Activity::Waiting(Cause::Preempted), _) => Some("[preempted]"),
            (Activity::Waiting(Cause::Queued), _) => Some(RUN_QUEUE),
            (Activity::Waiting(Cause::Slept), None) => Some("[no stack]"),
            (Activity::Running, None) => Some("[on CPU]"),
            (Activity::Lost, _) => Some("[lost]"),
            _ => None,
        };
        labels.into_iter().flatten().chain(leaf.map(Label::marker)).collect()
    }

    fn waker_labels(&self, entry: &Entry) -> Vec<Label> {
        let Some(waker @ (party, stack)) = entry.kind.waker else {
            return vec![Label::marker("--"), Label::marker("[no wake-up]")];
        };
        let frames = stack.map(|stack| match party {
            Party::HardInterrupt | Party::SoftInterrupt => self.stacks.interrupt_labels(stack),
            _ => self.stacks.labels(stack, false),
        });
        let (name, _) = self.party(waker, self.reason(entry.kind.stack, entry.kind.state));
        let frames = frames.into_iter().flatten().rev();
        [Label::marker("--")].into_iter().chain(frames).chain([thread_label(name)]).collect()
    }
}

fn thread_label(name: String) -> Label {
    Label { text: Rc::from(name), kind: LabelKind::Thread, origin: None }
}
