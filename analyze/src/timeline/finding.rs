//! What the timelines come to: the input of every later stage.

use offtrace_format::{Counter, Cpu, Descriptor, Nanos, State};

use crate::index::{OutsiderIx, ProcessIx, StackIx, TargetIx, ThreadIx};

/// A thread's stretches come in time order, each when it ends, clipped to the time filters.
#[derive(Debug)]
pub enum Finding {
    Wait(Wait),
    /// Only for collectors that ask for it.
    Ran(ThreadIx, Span, Option<Cpu>),
    Unknown(ThreadIx, Span),
    CpuSample {
        thread: ThreadIx,
        period: Nanos,
        stack: Option<StackIx>,
    },
    Counter(ThreadIx, Box<Counter>),
    Descriptor(ProcessIx, Nanos, Box<Descriptor>),
    /// The thread has ended, and its names and totals are final.
    Settled(ThreadIx),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

impl Span {
    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    /// The part that lies inside `window`, which may be empty.
    #[inline]
    pub fn within(self, window: Self) -> Self {
        let start = self.start.max(window.start);
        Self { start, end: self.end.min(window.end).max(start) }
    }
}

/// One unbroken stretch off the CPU: blocked from `start` to `ready`, then runnable until `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub thread: ThreadIx,
    pub start: Nanos,
    pub ready: Nanos,
    pub end: Nanos,
    pub cause: Cause,
    pub detail: Option<Detail>,
    pub wake: Option<Wake>,
    /// The power of two of its unclipped length, if both of its switches were seen.
    pub length_class: Option<u8>,
    /// It began earlier than `start`.
    pub is_cut_at_start: bool,
    /// It went on after `end`.
    pub is_cut_at_end: bool,
}

impl Wait {
    pub fn length(&self) -> Nanos {
        self.end - self.start
    }

    pub fn blocked(&self) -> Span {
        Span { start: self.start, end: self.ready }
    }

    pub fn runnable(&self) -> Span {
        Span { start: self.ready, end: self.end }
    }

    pub fn stack(&self) -> Option<StackIx> {
        self.detail?.stack
    }

    /// The state that it began in.
    pub fn state(&self) -> State {
        match (self.cause, self.detail) {
            (Cause::Slept, Some(detail)) => detail.state,
            (Cause::Slept, None) => State::UNKNOWN,
            _ => State::RUNNABLE,
        }
    }

    #[inline]
    pub fn clip(&mut self, window: Span) {
        self.is_cut_at_start |= self.start < window.start;
        self.is_cut_at_end |= self.end > window.end;
        Span { start: self.start, end: self.end } =
            Span { start: self.start, end: self.end }.within(window);
        self.ready = self.ready.clamp(self.start, self.end);
    }
}

/// Why a thread is off its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Slept,
    Preempted,
    /// It is new, was runnable when it was first seen, or a filter left only this part of a wait.
    Queued,
}

/// What a sample or `/proc` told about a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detail {
    pub state: State,
    pub stack: Option<StackIx>,
    /// One switch in so many was sampled.
    pub period: u32,
    /// It was read from `/proc`, which is only done for waits that last.
    pub is_probed: bool,
    pub object: Option<Object>,
    /// Who took the CPU from a preempted thread.
    pub preemptor: Option<Party>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Object {
    Futex(u64),
    /// Its target is not known for the time of the wait.
    Descriptor(u32),
    Target(TargetIx),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    pub time: Nanos,
    pub by: Party,
    pub stack: Option<StackIx>,
}

/// Who woke or preempted a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    Thread(ThreadIx),
    Outsider(OutsiderIx),
    /// A thread outside the recorder's PID namespace.
    Invisible,
    HardInterrupt,
    SoftInterrupt,
}
