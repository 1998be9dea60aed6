//! What the sources hand to the pipeline: facts from the kernel, not yet ordered or joined.

use std::num::NonZeroU64;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use offtrace_format::{
    Cpu, Descriptor, Holder, Loss, MarksLost, Nanos, Pid, Socket, State, Text, Tid, Waker,
};

use crate::Counter;
use crate::anomaly::Anomalies;
use crate::returns::ReturnSlots;
use crate::runtime_stack::RuntimeStack;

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
    /// The thread is now on the queue of the stamp's CPU.
    Migrated,
    /// A cgroup's quota has held back the stamp's CPU from this time until now.
    Throttled {
        cgroup_id: u64,
        since: Nanos,
    },
    /// Some cgroup's quota hands out new time.
    Refill,
    /// Those of the thread's cgroup and its ancestors, each with the time that it has throttled.
    Quotas(Box<[(Quota, Nanos)]>),
    /// The thread has joined the recorded cgroup.
    Member,
    /// A mapping whose file was not opened ahead, because its process did not look like a target.
    Mapped(Box<MappedFile>),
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
    Socket(Box<Socket>),
    /// Whether the version 1 freezer holds the process.
    Frozen(bool),
    Fork {
        parent_pid: Pid,
        parent_tid: Tid,
    },
    Exit,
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
    pub fn weight_bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.body {
                Body::Sample(sample) => sample.stack.weight_bytes(),
                Body::Waking { stack: Some(stack), .. }
                | Body::WakerStack(_, stack)
                | Body::Running(_, stack) => stack.weight_bytes(),
                Body::Mapped(file) => file.weight_bytes(),
                Body::Probed(probed) => probed.stack.weight_bytes(),
                _ => 0,
            }
    }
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

/// What is known of every switch-out, whether or not it has a stack.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub site: Option<SiteKey>,
    pub operand: Operand,
    /// The software event tells none, nor any of the fields below.
    pub state: State,
    pub raw_state: u32,
    pub priority: i32,
    pub prev: GlobalTid,
    pub next: GlobalTid,
}

impl Default for Departure {
    fn default() -> Self {
        let (site, operand, raw_state, priority, prev, next) = Default::default();
        Self { site, operand, state: State::UNKNOWN, raw_state, priority, prev, next }
    }
}

impl From<&SwitchFields> for Departure {
    fn from(fields: &SwitchFields) -> Self {
        let SwitchFields { prev, priority, raw_state, state, next, next_comm, .. } = *fields;
        let operand =
            if state == State::RUNNABLE { Operand::Preemptor(next_comm) } else { Operand::None };
        Self { site: None, operand, state, raw_state, priority, prev, next }
    }
}

/// What a thread waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operand {
    #[default]
    None,
    /// The first argument of an unknown call. It could be the target's data.
    Unclassified(u64),
    Futex(u64, Option<Owner>),
    Descriptor(u32, FileId),
    /// The name of the thread that took its CPU.
    Preemptor(ShortComm),
}

/// The thread that a lock names. It has not been checked that there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Known(Tid),
    Inner(InnerTid),
}

/// A thread id as its own process has it, in a PID namespace below the recorder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InnerTid(pub u32);

/// What a blocked thread's system call and the lock behind it showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockReading {
    /// The call waits for no lock that keeps its owner.
    NoLock,
    NoHolder,
    Held(Holder),
}

/// The file behind a descriptor, by its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId {
    Pipe(u64),
    Socket(u64),
    Other { inode: u64, tag: u32 },
}

impl FileId {
    pub fn inode(self) -> u64 {
        let (Self::Pipe(inode) | Self::Socket(inode) | Self::Other { inode, .. }) = self;
        inode
    }
}

/// Tells the places where one thread waits apart: a hash of the user instruction pointer, the stack
/// pointer and the system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteKey(NonZeroU64);

impl SiteKey {
    const IS_DIFFUSE: u64 = 1;

    /// From the eBPF programs, which use the same bit.
    pub fn new(key: u64) -> Option<Self> {
        NonZeroU64::new(key).map(Self)
    }

    pub fn exact(hash: u64) -> Self {
        Self::new(hash << 1).unwrap_or(Self(NonZeroU64::MIN))
    }

    /// One site for wherever the thread is interrupted, since each place would be a new one.
    pub fn diffuse(hash: u64) -> Self {
        Self(NonZeroU64::MIN | hash)
    }

    pub fn is_diffuse(self) -> bool {
        self.get() & Self::IS_DIFFUSE != 0
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }
}

/// What the join asks of a capture that chooses stacks by site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteRequest {
    /// Its stack is not known, or no longer holds.
    Resample(SiteKey),
    /// It has shown several stacks.
    SampleOften(SiteKey),
    /// A wait with other return addresses than these is at another site.
    CheckCallers(SiteKey, ReturnSlots),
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

/// A thread id from a tracepoint's payload, which counts in the initial PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GlobalTid(pub u32);

impl GlobalTid {
    pub const IDLE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawWaker {
    Known(Waker),
    /// A process's last thread gives up its id before it wakes the parent. Only the payload has one.
    Reaped(GlobalTid),
}

/// A name from a tracepoint's payload, padded with NUL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShortComm(pub [u8; 16]);

impl ShortComm {
    pub fn as_bytes(&self) -> &[u8] {
        until_nul(&self.0)
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

#[derive(Debug)]
pub struct SwitchSample {
    pub period: u32,
    /// The software event has none.
    pub fields: Option<SwitchFields>,
    pub stack: StackSnapshot,
}

/// The payload of `sched_switch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchFields {
    pub prev: GlobalTid,
    pub prev_comm: ShortComm,
    pub priority: i32,
    pub raw_state: u32,
    pub state: State,
    pub next: GlobalTid,
    pub next_comm: ShortComm,
}

/// The material for one stack. `memory` is the target's data: it must never reach the trace.
#[derive(Debug, Default)]
pub struct StackSnapshot {
    /// Kernel addresses, leaf first.
    pub kernel: Vec<u64>,
    /// User addresses that the kernel found along frame pointers, leaf first.
    pub chain: Vec<u64>,
    /// Absent for kernel threads and 32-bit programs.
    pub registers: Option<Registers>,
    /// The user stack, from the stack pointer up.
    pub memory: Vec<u8>,
    /// The recorder was behind, and left `memory` out.
    pub is_cut: bool,
    /// What `memory` lacked, read later in the same wait.
    pub more_memory: Vec<Region>,
    /// Its frames in an interpreter or a virtual machine, where those were read.
    pub runtime: Option<Box<RuntimeStack>>,
}

/// A part of a target's memory.
#[derive(Debug)]
pub struct Region {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl StackSnapshot {
    fn weight_bytes(&self) -> usize {
        let more = self.more_memory.iter().map(|region| region.bytes.len()).sum::<usize>();
        size_of::<SwitchSample>()
            + 8 * (self.kernel.len() + self.chain.len())
            + self.memory.len()
            + more
    }
}

/// User registers at the entry to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// `/proc` does not tell it.
    pub fp: Option<u64>,
    /// aarch64 only, and `/proc` does not tell it.
    pub link: Option<u64>,
    /// Inside a system call, its first argument.
    pub first_argument: Option<u64>,
}

impl Registers {
    /// From the registers that the recorder asks for, in the kernel's order.
    pub fn from_values(mut values: impl Iterator<Item = u64>) -> Option<Self> {
        let (first_argument, fp) = (Some(values.next()?), Some(values.next()?));
        let link = if cfg!(target_arch = "aarch64") { Some(values.next()?) } else { None };
        Some(Self { first_argument, fp, link, sp: values.next()?, ip: values.next()? })
    }
}

/// A thread as `/proc` showed it.
#[derive(Debug)]
pub struct Probed {
    pub since: Nanos,
    pub state: State,
    /// Kernel functions, leaf first.
    pub kernel_names: Vec<Text>,
    pub stack: StackSnapshot,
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
