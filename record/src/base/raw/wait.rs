//! What a switch and a wake-up tell of a wait.

use std::num::NonZeroU64;

use offtrace_format::{Holder, State, Tid, Waker};

use crate::base::c_string::until_nul;
use crate::base::dense_map::DenseKey;
use crate::base::returns::ReturnSlots;

/// What is known of every switch-out, whether or not it has a stack.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub site: Option<SiteKey>,
    pub operand: Operand,
    /// Every return address on the stack is the one that the site has shown.
    pub are_callers_checked: bool,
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
        Self {
            site,
            operand,
            are_callers_checked: false,
            state: State::UNKNOWN,
            raw_state,
            priority,
            prev,
            next,
        }
    }
}

impl From<&SwitchFields> for Departure {
    fn from(fields: &SwitchFields) -> Self {
        let SwitchFields { prev, priority, raw_state, state, next, next_comm, .. } = *fields;
        let operand =
            if state == State::RUNNABLE { Operand::Preemptor(next_comm) } else { Operand::None };
        Self {
            site: None,
            operand,
            are_callers_checked: false,
            state,
            raw_state,
            priority,
            prev,
            next,
        }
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

/// A file, as `/proc/locks` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockedFile {
    pub inode: u64,
    /// The major and the minor number.
    pub device: (u32, u32),
}

/// The file behind a descriptor, by its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId {
    Pipe(u64),
    Socket(u64),
    /// All of them have one name.
    Epoll,
    Other {
        inode: u64,
        tag: u32,
    },
}

impl FileId {
    pub fn inode(self) -> Option<u64> {
        match self {
            Self::Pipe(inode) | Self::Socket(inode) | Self::Other { inode, .. } => Some(inode),
            Self::Epoll => None,
        }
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

impl DenseKey for SiteKey {
    fn low_bits(self) -> usize {
        (self.get() >> 1) as usize
    }
}

/// What a later stage asks of a capture that chooses stacks by site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SiteRequest {
    /// Its stack is not known, or no longer holds.
    Resample(SiteKey),
    /// It has shown several stacks.
    SampleOften { key: SiteKey, is_interpreted: bool },
    /// A wait with other return addresses than these is at another site.
    CheckCallers { key: SiteKey, returns: Box<ReturnSlots>, is_interpreted: bool },
    /// A wait whose callers were not checked has turned out to have others.
    CheckAlways(SiteKey),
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
