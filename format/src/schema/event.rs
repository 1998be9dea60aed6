//! What happened to a thread, and when.

use std::fmt;

use bincode::enc::Encoder;
use bincode::error::EncodeError;
use bincode::{Decode, Encode};

use super::causes::{Holder, LockName, Rival, Socket, Throttled};
use super::markers::{Mark, MarksLost, Trigger};
use super::{Cpu, Nanos, Pid, StackId, Text, Tid};

/// One thing that happened. A segment's events are in time order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// When.
    pub time: Nanos,
    /// On which CPU; 0 for what was read from `/proc`.
    pub cpu: Cpu,
    /// To which thread. An event about a process names its leader; a loss names 0.
    pub tid: Tid,
    /// What.
    pub kind: EventKind,
}

/// The kinds of [`Event`]. The rare ones are boxed, which keeps the frequent ones small.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// The thread got a CPU.
    SwitchIn,
    /// The thread left its CPU.
    SwitchOut(SwitchOut),
    /// The thread was woken.
    Wakeup(Wakeup),
    /// The thread was sampled while it ran.
    CpuSample(CpuSample),
    /// The thread exists already: at a segment's start, or when it is first seen.
    Present(Box<Present>),
    /// The thread was created.
    Fork(Box<Fork>),
    /// The thread ended.
    Exit,
    /// The process began to run another program.
    Exec(Box<Exec>),
    /// The thread has this name from now on.
    Comm(Text),
    /// The process has this command line, with spaces between the arguments.
    Title(Text),
    /// The process is in this cgroup.
    Cgroup(Text),
    /// Records were dropped.
    Loss(Loss),
    /// The thread was looked up in `/proc`.
    Probe(Box<Probe>),
    /// One of the process's descriptors was looked up in `/proc`.
    Descriptor(Box<Descriptor>),
    /// A thread that is not recorded has this name. It woke or preempted one that is.
    Outsider(Text),
    /// One of the thread's counters was read.
    Counter(Box<Counter>),
    /// Another thread holds the lock that the thread is blocked on.
    Holder(Box<Holder>),
    /// One of the process's futexes lies in a data symbol.
    LockName(Box<LockName>),
    /// One of the process's sockets has these ends.
    Socket(Box<Socket>),
    /// The thread's wait is for the socket with this inode: the one that ended its `epoll`, or
    /// the only one of its `poll`.
    Ready(u64),
    /// A CPU quota has kept the runnable thread off the event's CPU until now.
    Throttled(Box<Throttled>),
    /// A thread that is not recorded has kept the runnable thread off the event's CPU until now.
    Rival(Box<Rival>),
    /// The thread passed the probe at one end of a span.
    Mark(Mark),
    /// Marks were dropped. The event names thread 0.
    MarksLost(MarksLost),
    /// A stall of the thread made the flight recorder write a dump.
    Trigger(Box<Trigger>),
}

/// A scheduler state, as the letter that `ps` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct State(pub u8);

impl State {
    /// Running, or waiting for a CPU.
    pub const RUNNABLE: Self = Self(b'R');
    /// An interruptible sleep.
    pub const SLEEPING: Self = Self(b'S');
    /// An uninterruptible sleep.
    pub const UNINTERRUPTIBLE: Self = Self(b'D');
    /// The state was not recorded.
    pub const UNKNOWN: Self = Self(b'?');
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = if self.0.is_ascii_alphabetic() { self.0 } else { Self::UNKNOWN.0 };
        char::from(letter).fmt(f)
    }
}

/// Where a [`Sample`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Origin(pub u8);

impl Origin {
    /// The `sched_switch` tracepoint.
    pub const TRACEPOINT: Self = Self(0);
    /// The software event `context-switches`, which tells no state.
    pub const SOFTWARE: Self = Self(1);
    /// `/proc`, which tells no priority and no next thread.
    pub const PROC: Self = Self(2);
    /// No stack was taken at this switch. If there is one, it is the only one that the wait's site
    /// has shown.
    pub const SITE: Self = Self(3);
    /// `/proc` and the target's memory. Its stack has what the switch's lacked, and replaces it. In
    /// the state `R` it has only the interpreted functions that the thread was running.
    pub const COMPLETED: Self = Self(4);
    /// A switch whose stack lacks the frames of an interpreter or a virtual machine.
    pub const NATIVE_ONLY: Self = Self(5);
}

/// The first argument of the system call that a thread blocked in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[non_exhaustive]
pub enum Object {
    /// The address of a futex.
    Futex(u64),
    /// A file descriptor.
    Descriptor(u32),
}

/// The details of one wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Sample {
    /// Where they come from.
    pub origin: Origin,
    /// One switch in so many was sampled.
    pub period: u32,
    /// The state that the thread left the CPU in.
    pub state: State,
    /// `prev_state` as the kernel reported it.
    pub raw_state: u32,
    /// The kernel's priority: 120 is normal, and lower is more urgent.
    pub priority: i32,
    /// The thread that got the CPU, unless that was the idle task or is not visible.
    pub next: Option<Tid>,
    /// The thread's stack.
    pub stack: Option<StackId>,
    /// What it waits on.
    pub object: Option<Object>,
}

/// See [`EventKind::SwitchOut`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SwitchOut {
    /// The switch record's flag: the thread was still runnable.
    pub preempted: bool,
    /// The sample of the same switch, where one was taken and arrived.
    pub sample: Option<Sample>,
}

/// Who woke a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Decode)]
#[non_exhaustive]
pub enum Waker {
    /// A thread, recorded or not. That includes the sender of a packet over loopback.
    Thread(Tid),
    /// A thread outside the recorder's PID namespace.
    Invisible,
    /// A hardware interrupt.
    HardInterrupt,
    /// A soft interrupt.
    SoftInterrupt,
    /// The thread's own timeout. In a [`Present`] it is stored as a hardware interrupt.
    Timer,
}

/// Released readers refuse a payload with a variant that they do not know.
impl Encode for Waker {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        match *self {
            Self::Thread(tid) => (0_u32, tid).encode(encoder),
            Self::Invisible => 1_u32.encode(encoder),
            Self::HardInterrupt | Self::Timer => 2_u32.encode(encoder),
            Self::SoftInterrupt => 3_u32.encode(encoder),
        }
    }
}

/// See [`EventKind::Wakeup`]. The event's CPU is the waker's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Wakeup {
    /// Who did it.
    pub waker: Waker,
    /// The waker's stack.
    pub stack: Option<StackId>,
}

/// See [`EventKind::CpuSample`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuSample {
    /// The running time that the sample stands for.
    pub period: Nanos,
    /// The thread's stack.
    pub stack: Option<StackId>,
}

/// The last thing that changed whether a thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum LastSeen {
    /// Nothing since the recording began.
    Nothing,
    /// Its records may have been dropped.
    Lost,
    /// It was created and has not run yet.
    Forked,
    /// It got this CPU.
    SwitchIn(Cpu),
    /// It left its CPU at this time.
    SwitchOut(Nanos, SwitchOut),
}

/// See [`EventKind::Present`]. It repeats what earlier segments said, so that a segment can be
/// read alone.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Present {
    /// The thread's process.
    pub pid: Pid,
    /// The parent of that process.
    pub parent: Option<Pid>,
    /// When the recording first saw the thread. With the tid, it identifies the thread.
    pub first_seen: Nanos,
    /// The thread's name.
    pub comm: Text,
    /// Its last switch.
    pub last: LastSeen,
    /// The first wake-up since `last`.
    pub wakeup: Option<(Nanos, Wakeup)>,
    /// What `/proc` has said since `last`.
    pub probe: Option<Sample>,
}

/// See [`EventKind::Fork`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Fork {
    /// The new thread's process.
    pub pid: Pid,
    /// The process of the thread that created it.
    pub parent_pid: Pid,
    /// The thread that created it.
    pub parent_tid: Tid,
    /// The name that it inherited.
    pub comm: Text,
}

/// See [`EventKind::Exec`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Exec {
    /// The thread that called exec. If it was not the leader, it now has the leader's tid.
    pub former_tid: Tid,
    /// The new program's name.
    pub comm: Text,
}

/// One of a CPU's two ring buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[non_exhaustive]
pub enum Ring {
    /// Switches and the life of threads. A loss here makes time unknown.
    Timeline,
    /// Samples. A loss here leaves waits without a stack.
    Stacks,
}

/// See [`EventKind::Loss`]. The event's time is that of the ring's last good record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Loss {
    /// The ring, on the event's CPU.
    pub ring: Ring,
    /// From this time on, records arrived again.
    pub until: Nanos,
    /// How many were dropped. The kernel may tell later: then this is 0, and another loss has it.
    pub count: u64,
}

/// See [`EventKind::Probe`]. It holds only if the thread did not switch during the reading, which
/// ended at the event's time.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Probe {
    /// When the reading began.
    pub since: Nanos,
    /// What was read.
    pub sample: Sample,
}

/// See [`EventKind::Descriptor`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Descriptor {
    /// When the reading began. It ended at the event's time.
    pub since: Nanos,
    /// The descriptor's number.
    pub number: u32,
    /// A path, or a name such as `pipe:[4021]`; empty if it was closed.
    pub target: Text,
}

/// See [`EventKind::Counter`]. The figures are the growth since the thread's last reading.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Counter {
    /// The counter, as `perf list` names it.
    pub name: Text,
    /// What it counted.
    pub value: u64,
    /// How long it was enabled.
    pub enabled: Nanos,
    /// How long it counted: less than `enabled` when it was multiplexed.
    pub running: Nanos,
}
