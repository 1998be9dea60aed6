//! What happened to a thread, and when.

use std::fmt;

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use super::blockers::{Blockers, Signal};
use super::causes::{Holder, LockName, Rival, Socket, Throttled};
use super::markers::{Mark, MarksLost, Trigger};
use super::network::{ListenOverflow, TcpDelay};
use super::resources::{
    Container, DiskLoad, FileDevice, HostLoad, IoLimit, KernelLock, MemoryLimit,
};
use super::socket_call::SocketCall;
use super::tasks::Tasks;
use super::{Cpu, Nanos, Pid, SiteId, StackId, Text, Tid};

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
pub enum EventKind {
    /// The thread got a CPU.
    SwitchIn,
    /// The thread left its CPU.
    SwitchOut(SwitchOut),
    /// The thread was woken.
    Wakeup(Wakeup),
    /// The thread was sampled while it ran.
    CpuSample(CpuSample),
    /// The thread used a socket, or data arrived on one.
    SocketCall(SocketCall),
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
    Holder(Holder),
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
    /// The process, which is the launched command, has ended so. It comes after its exit.
    ExitStatus(ExitStatus),
    /// The thread, recorded or not, is in a long wait that these could end.
    Blockers(Box<Blockers>),
    /// The process was sent a signal that stops it, continues it, or may end it.
    Signal(Box<Signal>),
    /// The process is ending so. It comes before the exit of its last thread.
    Ending(ExitStatus),
    /// TCP has held up data on a connection that the thread uses.
    TcpDelay(Box<TcpDelay>),
    /// A listener whose accept queue was full has dropped packets. The event names thread 0.
    ListenOverflow(Box<ListenOverflow>),
    /// The thread is blocked on this lock of the kernel's.
    KernelLock(Box<KernelLock>),
    /// A file that the process has waited on is on this device.
    FileDevice(Box<FileDevice>),
    /// What a disk has done while a recorded thread waited for one. The event names thread 0.
    DiskLoad(Box<DiskLoad>),
    /// The process is under a cgroup's limit on I/O, and that is in use.
    IoLimit(Box<IoLimit>),
    /// The process is in a cgroup that has run into its limit on memory.
    MemoryLimit(Box<MemoryLimit>),
    /// The host has lacked memory, or has had CPU time stolen. The event names thread 0.
    HostLoad(Box<HostLoad>),
    /// The process runs in this container.
    Container(Box<Container>),
    /// A sample of where the process's goroutines or async tasks wait.
    Tasks(Box<Tasks>),
    /// The process has this pid in its own PID namespace, which is not the recorder's.
    InnerPid(Pid),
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
    /// Like [`SITE`](Self::SITE), but the thread's callers were not all compared with the site's.
    pub const UNCHECKED: Self = Self(6);
    /// The thread's own stack, taken or compared when it got its CPU back. It replaces the
    /// switch's.
    pub const RESUMED: Self = Self(7);
}

/// The first argument of the system call that a thread blocked in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchOut {
    /// The switch record's flag: the thread was still runnable.
    pub preempted: bool,
    /// The sample of the same switch, where one was taken and arrived.
    pub sample: Option<Sample>,
    /// Only one with a sample can have a site. A wait that has no stack is most likely to have one
    /// that the segment shows for the same site.
    pub site: Option<SiteId>,
}

/// A site's number holds within its segment, so the [`Present`] of a later one leaves it out.
impl Encode for SwitchOut {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        (self.preempted, self.sample).encode(encoder)
    }
}

impl<Context> Decode<Context> for SwitchOut {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Decode::decode(decoder).map(|(preempted, sample)| Self { preempted, sample, site: None })
    }
}
bincode::impl_borrow_decode!(SwitchOut);

/// Who woke a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Waker {
    /// A thread, recorded or not. That includes the sender of a packet over loopback.
    Thread(Tid),
    /// A thread outside the recorder's PID namespace.
    Invisible,
    /// A hardware interrupt.
    HardInterrupt,
    /// A soft interrupt.
    SoftInterrupt,
    /// The thread's own timeout.
    Timer,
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

/// See [`EventKind::ExitStatus`] and [`EventKind::Ending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ExitStatus {
    /// It exited with this status.
    Code(u8),
    /// This signal killed it.
    Signal(u8),
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by {}", Signal::name(*signal)),
        }
    }
}

/// One of a CPU's ring buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Ring {
    /// Switches and the life of threads. A loss here makes time unknown.
    Timeline,
    /// Samples. A loss here leaves waits without a stack.
    Stacks,
    /// Socket calls. A loss here leaves connections incomplete.
    Sockets,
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
