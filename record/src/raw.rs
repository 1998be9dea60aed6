//! What the sources hand to the pipeline: facts from the kernel, not yet ordered or joined.

use offtrace_format::{Cpu, Descriptor, Loss, Nanos, Pid, State, Text, Tid, Waker};

use crate::anomaly::Oddities;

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
    pub oddities: Oddities,
}

impl Batch {
    /// What an empty one takes while it waits.
    pub const OWN_WEIGHT_BYTES: usize = 256;

    pub fn has_more_than_losses(&self) -> bool {
        !self.mappings.is_empty()
            || self.records.iter().any(|raw| !matches!(raw.body, Body::Loss(_)))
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
    SwitchIn,
    SwitchOut {
        preempted: bool,
    },
    Sample(Box<SwitchSample>),
    /// A sample of a running thread, which stands for this much time.
    Running(Nanos, Box<Capture>),
    Counts(Box<Counts>),
    /// The stamp names the task that was running.
    Waking {
        wakee: GlobalTid,
        waker: RawWaker,
        stack: Option<Box<Capture>>,
    },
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
    Probed(Box<Probed>),
    /// The thread was not in `/proc` when it was looked up, from this time on.
    Gone {
        since: Nanos,
    },
    Title(Text),
    Cgroup(Text),
    Descriptor(Box<Descriptor>),
    /// The threads of the recorded cgroup, as read from this time on.
    Members {
        since: Nanos,
        tids: Box<[Tid]>,
    },
}

impl Raw {
    /// Roughly what the record holds in memory until it is processed.
    pub fn weight_bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.body {
                Body::Sample(sample) => sample.stack.weight_bytes(),
                Body::Waking { stack: Some(stack), .. } | Body::Running(_, stack) => {
                    stack.weight_bytes()
                }
                Body::Counts(_) => size_of::<Counts>(),
                Body::Probed(probed) => probed.stack.weight_bytes(),
                _ => 0,
            }
    }
}

pub const MAX_GROUP_COUNTERS: usize = 4;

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
    pub stack: Capture,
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
pub struct Capture {
    /// Kernel addresses, leaf first.
    pub kernel: Vec<u64>,
    /// User addresses that the kernel found along frame pointers, leaf first.
    pub chain: Vec<u64>,
    /// Absent for kernel threads and 32-bit programs.
    pub registers: Option<Registers>,
    /// The user stack, from the stack pointer up.
    pub memory: Vec<u8>,
}

impl Capture {
    fn weight_bytes(&self) -> usize {
        size_of::<SwitchSample>() + 8 * (self.kernel.len() + self.chain.len()) + self.memory.len()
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
    pub stack: Capture,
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
}

impl MappedFile {
    pub fn weight_bytes(&self) -> usize {
        size_of::<(Stamp, Self)>() + self.path.as_bytes().len()
    }
}
