//! One trouble: who suffered, at what cost, and why.

use offtrace_format::Nanos;

use crate::base::ids::{PoolIx, ProcessIx, SignatureIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::chain::{Chain, Link};
use crate::ingest::clues::Quota;
use crate::ingest::slice::Actor;

/// Of two findings with one cause, the earlier kind tells more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Deadlock,
    Hang,
    Throttled,
    Gil,
    Gc,
    EventLoop,
    CpuContention,
    PoolExhausted,
    Lock,
    Disk,
    Memory,
    Stall,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Hang => "hang",
            Self::Throttled => "throttled",
            Self::Gil => "gil",
            Self::Gc => "gc",
            Self::EventLoop => "event-loop",
            Self::CpuContention => "cpu-contention",
            Self::PoolExhausted => "pool-exhausted",
            Self::Lock => "lock",
            Self::Disk => "disk",
            Self::Memory => "memory",
            Self::Stall => "stall",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub thread: ThreadIx,
    pub time: Interval,
}

/// The heads of chains that a reader takes for the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Running(PoolIx),
    /// It had the CPU that the last thread of the chain needed.
    Rival(PoolIx),
    OutsideRival(Actor),
    /// Who had the CPU is not known.
    Runnable(PoolIx),
    Throttled(Quota),
    Blocked(PoolIx, Option<SignatureIx>),
    /// Nothing ended the wait, and nothing tells who should have.
    Stuck(ProcessIx),
    /// By its first thread.
    Cycle(ThreadIx),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Explanation {
    pub origin: Origin,
    /// Of the finding's time.
    pub share: f64,
    /// A typical one.
    pub chain: Chain,
    /// Several threads of a pool share it, and the chain ends at only one of them.
    pub is_of_pool: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Detail {
    #[default]
    None,
    /// The stalls are the exception among waits that mostly take this long.
    Usually(Nanos),
    /// Each wants a lock of the next. The other victims queue behind them.
    Cycle(Vec<Link>),
    Quota(Quota),
    /// The delays end in the rhythm of a quota, of which the trace has no record.
    Periodic(Nanos),
    /// All threads of this pool were busy.
    Saturated(PoolIx),
    /// The loop ran, and did not wait.
    Busy,
    /// It is a whole span, and not one wait.
    Span,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    /// The wall-clock time in which at least one thread of the worst-hit pool was held up.
    pub cost: Nanos,
    /// Summed over that pool's threads.
    pub thread_time: Nanos,
    pub count: u64,
    pub longest: Stall,
    /// The worst hit first.
    pub victims: Vec<ThreadIx>,
    /// The largest first. Empty where the trace cannot tell.
    pub explanations: Vec<Explanation>,
    /// Where the victims waited.
    pub place: Option<Link>,
    pub detail: Detail,
}

impl Finding {
    /// The explanation that is large enough to be called the cause.
    pub fn cause(&self) -> Option<&Explanation> {
        self.explanations.first().filter(|of| of.share >= 0.25 && of.origin != Origin::Unknown)
    }
}
