//! The slices that a thread's time is cut into: runs, waits and unknown time.

use std::num::NonZeroU16;

use bincode::{Decode, Encode};
use offtrace_format::{Cpu, Nanos, SiteId, State};

use crate::base::ids::{OutsiderIx, Position, StackIx, TargetIx, ThreadIx};
use crate::base::interval::Interval;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slice {
    Run(Run),
    Wait(Wait),
    Unknown(Unknown, Option<Missing>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Run {
    pub thread: ThreadIx,
    pub time: Interval,
    pub cpu: Option<Cpu>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Unknown {
    pub thread: ThreadIx,
    pub time: Interval,
}

/// A switch that must have happened, and that no loss accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    SwitchIn,
    SwitchOut,
}

/// One unbroken stretch off the CPU: blocked from `start` to `ready`, then runnable until `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Wait {
    pub start: Nanos,
    pub ready: Nanos,
    pub end: Nanos,
    pub thread: ThreadIx,
    pub cause: Cause,
    /// The state that it began in.
    pub state: State,
    pub stack: Option<StackIx>,
    pub object: Option<Object>,
    /// Where the state, the stack, the object and a preemptor come from.
    pub evidence: Evidence,
    /// One switch in so many was sampled, or in more.
    pub period: u8,
    pub site: Option<Site>,
    /// Who woke it, or who preempted it.
    pub actor: Option<Actor>,
    pub waker_stack: Option<StackIx>,
    /// Where it ran next.
    pub cpu: Option<CpuNumber>,
    /// A CPU quota caused most of its runnable part.
    pub is_throttled: bool,
    /// It began earlier than `start`.
    pub is_cut_at_start: bool,
    /// It went on after `end`.
    pub is_cut_at_end: bool,
}

// A segment holds up to two million of them.
const _: () = assert!(size_of::<Wait>() <= 64);

impl Wait {
    #[inline]
    pub fn length(&self) -> Nanos {
        self.end - self.start
    }

    #[inline]
    pub fn blocked(&self) -> Interval {
        Interval { start: self.start, end: self.ready }
    }

    #[inline]
    pub fn runnable(&self) -> Interval {
        Interval { start: self.ready, end: self.end }
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut_at_start || self.is_cut_at_end
    }

    #[inline]
    pub fn waker(&self) -> Option<Waker> {
        let actor = self.actor.filter(|_| self.cause != Cause::Preempted)?;
        Some(Waker { actor, stack: self.waker_stack })
    }

    pub fn preemptor(&self) -> Option<Actor> {
        self.actor.filter(|_| self.cause == Cause::Preempted && !self.is_throttled)
    }

    #[inline]
    pub fn kind(&self) -> WaitKind {
        let Self { cause, state, stack, evidence, is_throttled, .. } = *self;
        let is_estimated = evidence == Evidence::Estimated;
        WaitKind { cause, state, stack, is_estimated, is_throttled }
    }

    /// The part that lies inside `window`, if there is any.
    #[inline]
    pub fn within(&self, window: Interval) -> Option<Self> {
        let Interval { start, end } = Interval { start: self.start, end: self.end }.within(window);
        (start < end).then(|| Self {
            start,
            ready: self.ready.max(start).min(end),
            end,
            is_cut_at_start: self.is_cut_at_start || self.start < start,
            is_cut_at_end: self.is_cut_at_end || self.end > end,
            ..*self
        })
    }
}

/// All that filters, reasons and stack outputs tell waits apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct WaitKind {
    pub cause: Cause,
    pub state: State,
    pub stack: Option<StackIx>,
    pub is_estimated: bool,
    pub is_throttled: bool,
}

impl WaitKind {
    /// A number that no other kind has.
    #[inline]
    pub fn bits(self) -> u64 {
        let stack = self.stack.map_or(0, |stack| stack.get() as u64 + 1);
        stack << 32
            | u64::from(self.state.0) << 16
            | (self.cause as u64) << 8
            | u64::from(self.is_throttled) << 1
            | u64::from(self.is_estimated)
    }
}

/// In one step, because it is hashed for every wait.
impl std::hash::Hash for WaitKind {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.bits());
    }
}

/// Why a thread is off its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Cause {
    Slept,
    Preempted,
    /// It is new, was runnable when it was first seen, or a filter left only this part of a wait.
    Queued,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Evidence {
    /// The switch was not sampled. At a site, its state and object are known all the same, and in
    /// an interpreter its native frames.
    None,
    Sampled,
    /// Read from `/proc`, which is only done for waits that last.
    Probed,
    /// Taken from a similar wait that was sampled.
    Estimated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Object {
    Futex(Address),
    /// Its target is not known for the time of the wait.
    Descriptor(u32),
    Target(TargetIx),
}

impl Object {
    /// A condition variable has two futexes, side by side.
    #[inline]
    pub fn is_same_futex(self, other: Self) -> bool {
        matches!((self, other), (Self::Futex(one), Self::Futex(other)) if one.get().abs_diff(other.get()) <= 4)
    }
}

/// Tells one thread's sites apart, within one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Site(NonZeroU16);

impl Site {
    /// A site of another segment, or beyond those that can be told apart. It matches none.
    pub const UNKNOWN: Self = Self(NonZeroU16::MAX);

    #[inline]
    pub fn new(id: SiteId) -> Self {
        Self(NonZeroU16::MIN.saturating_add(id.0.try_into().unwrap_or(u16::MAX)))
    }
}

/// A CPU in few bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct CpuNumber(NonZeroU16);

impl CpuNumber {
    #[inline]
    pub fn new(cpu: Cpu) -> Option<Self> {
        NonZeroU16::MIN.checked_add(cpu.0.try_into().ok()?).map(Self)
    }
}

impl From<CpuNumber> for Cpu {
    fn from(number: CpuNumber) -> Self {
        Self((number.0.get() - 1).into())
    }
}

/// Without its top byte, which in user space is 0 or a tag that a futex ignores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Address([u8; 7]);

impl Address {
    #[inline]
    pub fn new(address: u64) -> Self {
        let [_, bytes @ ..] = address.to_be_bytes();
        Self(bytes)
    }

    #[inline]
    pub fn get(self) -> u64 {
        let [a, b, c, d, e, f, g] = self.0;
        u64::from_be_bytes([0, a, b, c, d, e, f, g])
    }
}

/// Who woke or preempted a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Actor {
    Thread(ThreadIx),
    /// A thread that was not recorded.
    Outsider(OutsiderIx),
    /// A thread outside the recorder's PID namespace.
    Invisible,
    HardInterrupt,
    SoftInterrupt,
    /// The wait's own timeout.
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Waker {
    pub actor: Actor,
    pub stack: Option<StackIx>,
}

/// Tables of slices, none of them empty in time. The waits are in the order of their ends.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Slices {
    pub waits: Vec<Wait>,
    pub unknown: Vec<Unknown>,
    /// Only those that are long enough for the view. Most views do without.
    pub runs: Vec<Run>,
}

/// What the numbers within one segment stand for in the model.
#[derive(Debug, Default, Encode, Decode)]
pub struct IdMap {
    pub threads: Vec<ThreadIx>,
    pub outsiders: Vec<Actor>,
    pub stacks: Vec<StackIx>,
}

impl IdMap {
    #[inline]
    pub fn thread(&self, thread: ThreadIx) -> ThreadIx {
        self.threads[thread.get()]
    }

    #[inline]
    pub fn stack(&self, stack: Option<StackIx>) -> Option<StackIx> {
        self.stacks.get(stack?.get()).copied()
    }

    #[inline]
    pub fn actor(&self, actor: Actor) -> Actor {
        match actor {
            Actor::Thread(thread) => Actor::Thread(self.thread(thread)),
            Actor::Outsider(outsider) => self.outsiders[outsider.get()],
            _ => actor,
        }
    }

    #[inline]
    pub fn wait(&self, wait: &Wait) -> Wait {
        Wait {
            thread: self.thread(wait.thread),
            stack: self.stack(wait.stack),
            actor: wait.actor.map(|actor| self.actor(actor)),
            waker_stack: self.stack(wait.waker_stack),
            ..*wait
        }
    }
}
