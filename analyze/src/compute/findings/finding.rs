//! One trouble: who suffered, at what cost, and why.

use offtrace_format::{Nanos, Pid, Text};

use crate::base::ids::{PoolIx, ProcessIx, ServiceIx, SignatureIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::chain::{Chain, Link, Root};
use crate::ingest::clues::Quota;
use crate::ingest::slice::Actor;

/// An explanation of less of a finding's time is not called its cause.
pub const MIN_CAUSE_SHARE: f64 = 0.25;

/// Of two findings with one cause, the earlier kind tells more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Deadlock,
    Hang,
    Killed,
    Throttled,
    Gil,
    Gc,
    EventLoop,
    CpuContention,
    PoolExhausted,
    Lock,
    IoThrottled,
    Disk,
    MemoryLimit,
    Memory,
    Steal,
    Network,
    SlowCall,
    ManyCalls,
    CpuBound,
    Queueing,
    SerialStep,
    ManySteps,
    Stall,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Hang => "hang",
            Self::Killed => "killed",
            Self::Throttled => "throttled",
            Self::Gil => "gil",
            Self::Gc => "gc",
            Self::EventLoop => "event-loop",
            Self::CpuContention => "cpu-contention",
            Self::PoolExhausted => "pool-exhausted",
            Self::Lock => "lock",
            Self::IoThrottled => "io-throttled",
            Self::MemoryLimit => "memory-limit",
            Self::Steal => "steal",
            Self::Network => "network",
            Self::Disk => "disk",
            Self::Memory => "memory",
            Self::SlowCall => "slow-call",
            Self::ManyCalls => "many-calls",
            Self::CpuBound => "cpu-bound",
            Self::Queueing => "queueing",
            Self::SerialStep => "serial-step",
            Self::ManySteps => "many-steps",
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
    /// A signal or a freezer has stopped it.
    Stopped(ProcessIx),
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
    /// Each of these waits for the next. The other victims queue behind them.
    Cycle(Vec<Actor>, Box<Words>),
    Quota(Quota),
    /// The delays end in the rhythm of a quota, of which the trace has no record.
    Periodic(Nanos),
    /// All threads of this pool were busy.
    Saturated(PoolIx),
    /// The loop ran, and did not wait.
    Busy,
    /// It is a whole span, and not one wait.
    Span,
    /// Its detector has put it into words.
    Worded(Box<Words>),
}

#[derive(Clone, Debug, Default)]
pub struct Words {
    /// Requests state it themselves.
    pub fact: Option<String>,
    pub cause: String,
    /// The cause goes on with the finding's explanations.
    pub adds_chain: bool,
    /// The same, with the cause of the service that was called.
    pub in_callee: Option<Finding>,
    pub advice: String,
    /// The service that is to blame, by name and by address.
    pub peer: Option<String>,
    pub callee: Option<Text>,
    /// The recorded service that answers. Its finding, if it has one, is the next step to the cause.
    pub server: Option<ServiceIx>,
    /// The thread that is to blame, where no explanation names one.
    pub culprit: Option<Actor>,
    /// It only names a reason for waiting.
    pub is_generic: bool,
    /// It rests on the samples of goroutines or async tasks.
    pub is_of_tasks: bool,
}

/// What lies behind the end of a finding's chain, such as a disk's queue or a lost packet.
#[derive(Clone, Debug, Default)]
pub struct LastStep {
    /// The finding takes it, unless that is about another wait further up the chain.
    pub kind: Option<Kind>,
    /// What the finding had before.
    pub former_kind: Option<Kind>,
    /// Whole sentences, without the last full stop.
    pub cause: String,
    /// It replaces the finding's own.
    pub advice: Option<String>,
    pub peer: Option<String>,
    pub device: Option<Text>,
    pub cgroup: Option<Text>,
    /// A process that need not be recorded.
    pub culprit: Option<(Pid, Text)>,
}

/// The requests that a finding is about.
#[derive(Clone, Debug)]
pub struct SlowRequestFacts {
    pub service: ServiceIx,
    pub address: Text,
    pub program: Text,
    /// Where there are several.
    pub host: Option<Text>,
    pub count: u64,
    /// Slow or not.
    pub all_count: u64,
    pub unanswered: u64,
    pub median: Nanos,
    /// The share of their time that went to `doing`.
    pub share: f64,
    pub doing: String,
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
    /// Those that it counts. Empty where `longest` is the only one, or the scanner kept none.
    pub stalls: Vec<Stall>,
    /// The worst hit first.
    pub victims: Vec<ThreadIx>,
    /// The largest first. Empty where the trace cannot tell.
    pub explanations: Vec<Explanation>,
    /// Where the victims waited.
    pub place: Option<Link>,
    pub detail: Detail,
    pub requests: Option<Box<SlowRequestFacts>>,
    pub last_step: Option<Box<LastStep>>,
}

impl Finding {
    /// Of one thread, and with no explanation.
    pub fn of_stall(kind: Kind, stall: Stall, cost: Nanos) -> Self {
        let (stalls, explanations, place, detail, requests) = Default::default();
        let victims = vec![stall.thread];
        Self {
            kind,
            cost,
            thread_time: cost,
            count: 1,
            longest: stall,
            stalls,
            victims,
            explanations,
            place,
            detail,
            requests,
            last_step: None,
        }
    }

    pub fn saying(self, words: Words) -> Self {
        Self { detail: Detail::Worded(words.into()), ..self }
    }

    pub fn words(&self) -> Option<&Words> {
        if let Detail::Worded(words) | Detail::Cycle(_, words) = &self.detail {
            Some(words)
        } else {
            None
        }
    }

    /// The blocked wait at the end of its chain, which may be its own.
    pub fn last_wait(&self) -> Option<Link> {
        match self.cause().map(|cause| &cause.chain) {
            Some(&Chain { root: Root::Blocked(link, ..), next: Some(_), .. }) => Some(link),
            Some(Chain { next: Some(_), .. }) => None,
            Some(Chain { root: Root::Runnable(..) | Root::Throttled(..), .. }) => None,
            _ => self.place,
        }
    }

    /// The explanation that is large enough to be called the cause.
    pub fn cause(&self) -> Option<&Explanation> {
        let is_cause =
            |of: &&Explanation| of.share >= MIN_CAUSE_SHARE && of.origin != Origin::Unknown;
        self.explanations.first().filter(is_cause)
    }
}
