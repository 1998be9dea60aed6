//! What a thread's time can go to, and the frames that stand for no code.

use crate::base::ids::StackIx;
use crate::ingest::slice::{Cause, WaitKind};
use crate::model::totals::Sum;
use crate::query::choices::Weight;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::symbolize::labels::TRUNCATED;

pub const RUN_QUEUE: &str = "[run queue]";
pub const PREEMPTED: &str = "[preempted]";
pub const THROTTLED: &str = "[throttled]";
pub const NO_STACK: &str = "[no stack]";
pub const ESTIMATED: &str = "[estimated]";
pub const ON_CPU: &str = "[on CPU]";
pub const LOST: &str = "[lost]";
pub const NO_WAKEUP: &str = "[no wake-up]";
pub const MARKERS: [&str; 8] =
    [RUN_QUEUE, PREEMPTED, THROTTLED, NO_STACK, ESTIMATED, ON_CPU, LOST, TRUNCATED];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Waiting(Cause),
    Running,
    Lost,
}

impl Activity {
    /// The frame that follows its stack, or stands in for one.
    pub fn marker(self, stack: Option<StackIx>) -> Option<&'static str> {
        match (self, stack) {
            (Self::Waiting(Cause::Preempted), _) => Some(PREEMPTED),
            (Self::Waiting(Cause::Queued), _) => Some(RUN_QUEUE),
            (Self::Waiting(Cause::Slept), None) => Some(NO_STACK),
            (Self::Running, None) => Some(ON_CPU),
            (Self::Lost, _) => Some(LOST),
            _ => None,
        }
    }

    pub fn has(self, weight: Weight) -> bool {
        match self {
            Self::Waiting(_) => weight != Weight::OnCpu,
            Self::Running => matches!(weight, Weight::OnCpu | Weight::Wall),
            Self::Lost => weight != Weight::Count,
        }
    }
}

/// The reason for the part of a wait in which the thread could run.
#[inline]
pub fn runnable_reason(kind: WaitKind) -> ReasonIx {
    if kind.is_throttled { ReasonIx::THROTTLED } else { ReasonIx::CPU }
}

/// Nanoseconds, or a count.
pub fn weigh(sum: Sum, weight: Weight) -> u64 {
    if weight == Weight::Count { sum.count } else { sum.time.0 }
}
