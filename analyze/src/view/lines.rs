//! Turns a profile into weighted stacks of labels, for every output that draws or lists stacks.

use std::rc::Rc;

use offtrace_format::State;

use crate::aggregate::{Entry, Profile};
use crate::analysis::Analysis;
use crate::classify::ReasonIx;
use crate::estimate::{Activity, Kind, Sum};
use crate::index::{StackIx, ThreadIx};
use crate::render::flamegraph::Side;
use crate::render::folded;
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

    pub(crate) fn of(self, sum: Sum) -> u64 {
        if self == Self::Count { sum.count } else { sum.time.0 }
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
    /// What the labels were made from. Time on the run queue has the state `R`.
    pub activity: Activity,
    pub stack: Option<StackIx>,
    pub state: State,
    /// A wait that has two lines counts in the first.
    pub waits: u64,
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
            let Kind { activity, stack, state, .. } = kind;
            let is_running = activity == Activity::Running;
            let waits = if is_running { 0 } else { sums.whole.count };
            let mut line = Line {
                thread,
                labels,
                waker: Vec::new(),
                is_running,
                activity,
                stack,
                state,
                waits,
                weight: own,
            };
            if queued > 0 {
                let waits = if own > 0 { 0 } else { waits };
                let mut second =
                    Line { state: State::RUNNABLE, waits, weight: queued, ..line.clone() };
                second.labels.push(Label::marker(RUN_QUEUE));
                lines.push(second);
            }
            if wakers && activity == Activity::Waiting(Cause::Slept) {
                line.waker = self.waker_labels(&entry);
            }
            lines.extend((own > 0).then_some(line));
        }
        lines
    }

    pub fn reason_of_line(&self, line: &Line) -> Option<ReasonIx> {
        let reason = || {
            if line.state == State::RUNNABLE {
                ReasonIx::CPU
            } else {
                self.reason(line.stack, line.state)
            }
        };
        matches!(line.activity, Activity::Waiting(_)).then(reason)
    }

    /// A stack as one text, from the root to the leaf.
    pub fn joined(&self, activity: Activity, stack: Option<StackIx>, separator: &str) -> String {
        let labels = self.frames_of(activity, stack);
        labels.iter().map(|label| folded::frame(&label.text)).collect::<Vec<_>>().join(separator)
    }

    /// An entry's stack, with the leaf that says what stands in for one or follows it.
    pub fn frames(&self, entry: &Entry) -> Vec<Label> {
        self.frames_of(entry.kind.activity, entry.kind.stack)
    }

    pub fn frames_of(&self, activity: Activity, stack: Option<StackIx>) -> Vec<Label> {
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
