//! What the sources hand to the pipeline: facts from the kernel, not yet ordered or joined.

mod stack;
mod troubles;
mod wait;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use offtrace_format::{
    Blockers, Container, Cpu, Descriptor, EventKind, ExitStatus, Loss, MarksLost, Nanos, Pid,
    Signal, Socket, SocketAction, TcpDelay, Text, Tid,
};

use crate::Counter;
use crate::base::anomaly::Anomalies;
use crate::base::runtime_stack::{RuntimeStack, TaskSample};
use crate::base::socket::SocketEnds;
pub use stack::*;
pub use troubles::*;
pub use wait::*;

/// What one source has found since its last batch.
#[derive(Debug, Default)]
pub struct Batch {
    pub records: Vec<Raw>,
    /// Executable mappings travel apart, so that their files are opened before any sorting.
    pub mappings: Vec<(Stamp, MappedFile)>,
    /// From the rings: everything up to this time has been handed over.
    pub complete_until: Option<Nanos>,
    /// From the rings: the recording ends at `complete_until`.
    pub is_last: bool,
    /// From the rings: these CPUs have come online, and need their events.
    pub new_cpus: Vec<Cpu>,
    pub anomalies: Anomalies,
}

impl Batch {
    /// What an empty one takes while it waits.
    pub const OWN_WEIGHT_BYTES: usize = 256;

    pub fn has_more_than_losses(&self) -> bool {
        !self.mappings.is_empty() || !self.records.iter().all(Raw::is_loss)
    }
}

/// When, where and to whom something happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub time: Nanos,
    pub cpu: Cpu,
    pub pid: Pid,
    pub tid: Tid,
}

impl Stamp {
    /// The idle task and tasks outside the recorder's PID namespace have id 0, reaped ones -1.
    pub fn is_visible(&self) -> bool {
        self.tid.0 != 0 && !self.is_reaped()
    }

    pub fn is_reaped(&self) -> bool {
        self.tid.0 == u32::MAX || self.pid.0 == u32::MAX
    }
}

#[derive(Debug)]
pub struct Raw {
    pub stamp: Stamp,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    /// The stamp's pid is 0 where the source does not tell it.
    SwitchIn(Option<Predecessor>),
    SwitchOut {
        preempted: bool,
        departure: Option<Departure>,
    },
    /// The stack of the switch-out that follows on this CPU.
    Sample(Box<SwitchSample>),
    /// The stack of the wake-up of this thread that follows on this CPU.
    WakerStack(GlobalTid, Box<StackSnapshot>),
    /// The thread is about to get its CPU back, with this stack. Without one, its callers were found
    /// to be those that its site has shown.
    Resumed(Option<Box<StackSnapshot>>),
    /// The thread is now on the queue of the stamp's CPU.
    Migrated,
    Throttled(Hold),
    /// The thread's own cgroup, which is 0 for the root, or else the next of its ancestors.
    InCgroup {
        cgroup_id: u64,
        is_own: bool,
    },
    /// Some cgroup's quota hands out new time.
    Refill,
    Quotas(Box<Quotas>),
    /// The thread has joined the recorded cgroup.
    Member,
    /// A mapping whose file was not opened ahead, because its process did not look like a target.
    Mapped(Box<MappedFile>),
    /// A mapping whose file was opened ahead, by the number under which that is kept.
    MappedAhead(u64),
    /// The interpreted functions of the sample of a running thread that follows.
    SampledIn(Box<RuntimeStack>),
    /// A sample of a running thread, which stands for this much time.
    Running(Nanos, Box<StackSnapshot>),
    Counts(Counts),
    /// The stamp names the task that was running.
    Waking {
        wakee: GlobalTid,
        waker: RawWaker,
        name: Option<ShortComm>,
        stack: Option<Box<StackSnapshot>>,
    },
    /// The inode of the socket that has ended the thread's poll, or that is its only one.
    Ready(u64),
    /// For an arrival, the stamp has no process, and a thread that has used the socket.
    SocketCall(RawSocketCall),
    /// From the kernel, ahead of the record that first names the socket.
    SocketDescribed(Box<SocketDescription>),
    /// A delay whose counts still run from the connection's start. The stamp names no thread.
    TcpTotals(Box<TcpDelay>),
    CrowdedListener(Box<CrowdedListener>),
    ContendedLock(Box<ContendedLock>),
    /// A reading of the kernel's counters, for the stamp's process or else for the host.
    Load(Box<EventKind>),
    Container(Box<Container>),
    /// What the process is called in its own PID namespace.
    InnerPid(Pid),
    Tasks(Box<TaskSample>),
    /// The device of the file behind this descriptor, whose reading follows.
    Device(u32, Text),
    /// From `/proc`.
    Socket(Box<Socket>),
    /// Whether the version 1 freezer holds the process.
    Frozen(bool),
    Fork {
        parent_pid: Pid,
        parent_tid: Tid,
    },
    Exit,
    /// The thread is the last of its process.
    Ending(ExitStatus),
    Signal(Box<Signal>),
    Comm {
        name: Text,
        by_exec: bool,
    },
    Loss(Loss),
    /// What was lost may include forks, execs and mappings.
    TasksLost {
        until: Nanos,
    },
    /// The thread has passed a breakpoint.
    Hit(BreakpointEvent),
    MarksLost(MarksLost),
    Probed(Box<Probed>),
    /// The interpreted functions that the thread is running.
    RunningIn(Box<RuntimeStack>),
    /// The lock that the thread is blocked on, as read from this time on.
    Lock {
        since: Nanos,
        reading: LockReading,
    },
    /// The thread has tried for a file lock without waiting, and has not got it.
    LockRefused(LockedFile),
    /// Who could end the thread's wait.
    Blockers(Box<Blockers>),
    /// Nobody can be named for that, as read from this time on.
    NoBlockers {
        since: Nanos,
        /// Its call is of a kind for which that never differs.
        is_final: bool,
    },
    /// Both ids of each of the process's threads.
    InnerTids(Box<[(InnerTid, Tid)]>),
    /// The thread was not in `/proc` when it was looked up, from this time on.
    Gone {
        since: Nanos,
    },
    Title(Text),
    Cgroup(Text),
    /// With the inode number of its file, if `/proc` tells it.
    Descriptor(Box<Descriptor>, Option<u64>),
    /// The threads of the recorded cgroup, as read from this time on.
    Members {
        since: Nanos,
        tids: Box<[Tid]>,
    },
}

impl Raw {
    pub fn is_loss(&self) -> bool {
        matches!(self.body, Body::Loss(_) | Body::TasksLost { .. } | Body::MarksLost(_))
    }

    /// Roughly what the record holds in memory until it is processed.
    #[inline]
    pub fn weight_bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.body {
                Body::Sample(sample) => sample.stack.weight_bytes(),
                Body::Waking { stack: Some(stack), .. }
                | Body::WakerStack(_, stack)
                | Body::Resumed(Some(stack))
                | Body::Running(_, stack) => stack.weight_bytes(),
                Body::Mapped(file) => file.weight_bytes(),
                Body::SocketDescribed(_) => size_of::<SocketDescription>(),
                Body::Probed(probed) => probed.stack.weight_bytes(),
                _ => 0,
            }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RawSocketCall {
    pub inode: u64,
    pub action: SocketAction,
    /// For TCP, the sequence number after the call's bytes.
    pub sequence: Option<u32>,
}

#[derive(Debug)]
pub struct SocketDescription {
    pub inode: u64,
    pub ends: SocketEnds,
    pub is_listening: bool,
    /// The other end of a Unix socket.
    pub peer_inode: Option<u64>,
    /// When data first arrived, if that was before the connection was accepted.
    pub early_arrival: Option<Nanos>,
}

/// The kernel's id for the event of one breakpoint on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BreakpointEvent(pub u64);

/// The thread that has given a CPU up.
#[derive(Clone, Copy, Debug)]
pub struct Predecessor {
    pub tid: Tid,
    /// When it got the CPU.
    pub since: Nanos,
    pub name: Option<ShortComm>,
}

/// A cgroup's quota has held back the stamp's CPU, from `since` until now.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub cgroup_id: u64,
    pub since: Nanos,
    pub quota: Nanos,
    pub period: Nanos,
}

/// The quotas of a thread's cgroup and its ancestors.
#[derive(Clone, Debug, Default)]
pub struct Quotas {
    /// Each with the time that it has throttled.
    pub seen: Vec<(Quota, Nanos)>,
    /// Some of those cgroups are out of the recorder's sight.
    pub may_have_more: bool,
}

/// A cgroup's limit on CPU time.
#[derive(Clone, Debug)]
pub struct Quota {
    /// The inode number of its folder.
    pub cgroup_id: u64,
    pub cgroup: Text,
    pub folder: Arc<Path>,
    pub quota: Nanos,
    pub period: Nanos,
}

pub const MAX_GROUP_COUNTERS: usize = 4;

/// Counters that are scheduled together.
#[derive(Clone, Debug, Default)]
pub struct CounterGroups {
    /// Always running, so its readings also tell how long each thread ran.
    pub software: Vec<Counter>,
    /// It may have to take turns with other users of the hardware.
    pub hardware: Vec<Counter>,
}

impl CounterGroups {
    pub fn is_any(&self) -> bool {
        !self.software.is_empty() || !self.hardware.is_empty()
    }
}

/// A reading of a group of counters, or the difference of two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub is_hardware: bool,
    pub running: Nanos,
    pub values: [u64; MAX_GROUP_COUNTERS],
}

impl Counts {
    pub fn since(&self, before: &Self) -> Self {
        let values = std::array::from_fn(|at| self.values[at].saturating_sub(before.values[at]));
        Self { running: self.running - before.running, values, ..*self }
    }
}

/// An executable mapping, from the kernel's record or from `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedFile {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// 0 where there is no file.
    pub inode: u64,
    pub path: Text,
    /// The mapping is the file's start, and its code has been copied to anonymous memory here.
    pub code_copy: Option<Range<u64>>,
}

impl MappedFile {
    pub fn weight_bytes(&self) -> usize {
        size_of::<(Stamp, Self)>() + self.path.as_bytes().len()
    }
}
