//! What the recorder shares with its programs. `programs/layout.h` explains each field.

use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::base::returns::{MAX_RETURNS, ReturnSlot};

pub const MAX_CALLS: usize = 512;
pub const MAX_CGROUP_NAME: usize = 256;
pub const SOCKET_SLOTS: u32 = 1 << 18;

pub mod scope {
    pub const ALL: u32 = 0;
    pub const PROCESSES: u32 = 1;
    pub const THREADS: u32 = 2;
    pub const CGROUP: u32 = 3;
}

pub mod kind {
    pub const SWITCH: u8 = 0;
    pub const WAKEUP: u8 = 1;
    pub const THROTTLED: u8 = 3;
    pub const MIGRATION: u8 = 4;
    pub const CGROUP: u8 = 5;
    pub const SIGNAL: u8 = 6;
    pub const KERNEL_SIGNAL: u8 = 7;
}

pub mod flag {
    pub const LEAVES: u8 = 1;
    pub const ENTERS: u8 = 2;
    pub const PREEMPTED: u8 = 4;
    pub const HARD_INTERRUPT: u8 = 8;
    pub const SOFT_INTERRUPT: u8 = 16;
    pub const TIMEOUT: u8 = 32;
    pub const INNER_OWNER: u8 = 64;
    pub const CALLERS_CHECKED: u8 = 128;
}

pub mod note {
    pub const SENT: u8 = 0;
    pub const RECEIVED: u8 = 1;
    pub const ARRIVED: u8 = 2;
    pub const ACCEPTED: u8 = 3;
    pub const CONNECTED: u8 = 4;
    pub const CLOSED: u8 = 5;
    pub const FAILED: u8 = 6;
    pub const SWITCH_IN: u8 = 7;
    pub const ENDING: u8 = 9;
    pub const OOM_KILL: u8 = 10;
    pub const LOCK_REFUSED: u8 = 11;
}

pub mod site_flag {
    pub const MIXED: u8 = 1;
    pub const UNWOUND: u8 = 2;
    pub const WHOLE: u8 = 4;
    pub const SHARED: u8 = 8;
    pub const INTERPRETED: u8 = 16;
}

pub mod operand {
    pub const FUTEX: u8 = 1;
    pub const FILE: u8 = 2;
    pub const PIPE: u8 = 3;
    pub const SOCKET: u8 = 4;
    pub const POLL: u8 = 5;
    pub const EPOLL: u8 = 6;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Settings {
    pub preempt_count_offset: i64,
    pub cgroup_parent_id: u64,
    pub stack_interval_ns: u32,
    pub ring_slots: u32,
    pub note_ring_bits: u32,
    pub own_pid: u32,
    pub pid_namespace: u32,
    pub scope: u32,
    pub cgroup_controller: i32,
    pub is_arm64: u8,
    pub follows_children: u8,
    pub has_waker_stacks: u8,
    pub has_resume_hook: u8,
    pub cpu_count: u32,
    pub has_command_lines: u32,
    pub tick_ns: u32,
    pub padding: u32,
    pub operands: [u8; MAX_CALLS],
    pub cgroup_name: [u8; MAX_CGROUP_NAME],
}

#[repr(C)]
pub struct Shared {
    pub cgroup_id: AtomicU64,
    pid_ns: AtomicU64,
    namespace_level: AtomicU32,
    pub calibrating_tid: AtomicU32,
    pub calibration_count: AtomicU32,
    pub hardirq_mask: AtomicU32,
    pub launcher_tid: AtomicU32,
    pub switch_interval_ns: AtomicU32,
    pub is_on: AtomicU32,
    padding: AtomicU32,
}

#[repr(C)]
pub struct CpuState {
    pub head: AtomicU64,
    pub dropped: AtomicU32,
    running_tid: AtomicU32,
    of_each_switch: [AtomicU32; 11],
    pub notes_dropped: AtomicU32,
    clues: [AtomicU64; 8],
    budgets: [AtomicU64; 8],
    of_rarities: [AtomicU64; 8],
    pub tail: AtomicU64,
    pub note_tail: AtomicU64,
    tail_padding: [AtomicU64; 6],
}

/// `struct note`, as the words that it is written in. The last one has the lap in its top byte.
pub type NoteSlot = [AtomicU64; 4];

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Event {
    pub time: u64,
    /// Or what `layout.h` calls `since` and `ready`.
    pub site: u64,
    pub detail: [u64; 2],
    pub pid: u32,
    pub tid: u32,
    pub other_pid: u32,
    pub other_tid: u32,
    pub dropped: u32,
    /// Or a quota's period.
    pub file_tag: u32,
    pub state: u16,
    pub priority: i16,
    pub kind: u8,
    pub flags: u8,
    pub operand: u8,
    pub padding: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Site {
    sampled_at: u64,
    deadline: u64,
    waits: u32,
    pub due: u32,
    samples: u32,
    pub flags: u8,
    passed_checks: u8,
    pub return_count: u8,
    padding: u8,
    pub returns: [ReturnSlot; MAX_RETURNS],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct End {
    pub name: [u8; 108],
    pub number: u16,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Description {
    pub time: u64,
    pub early_arrival: u64,
    pub inode: u32,
    pub peer_inode: u32,
    pub tid: u32,
    pub family: u16,
    pub protocol: u16,
    pub is_server: u16,
    pub is_listening: u16,
    pub local: End,
    pub remote: End,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KnownSocket {
    pub inode: u32,
    pub tid: u32,
    pub version: u32,
    pub mark: u32,
}

pub mod rarity {
    pub const TCP: u32 = 0;
    pub const LISTENER: u32 = 1;
}

pub mod lock_class {
    pub const ADDRESS_SPACE: u32 = 1;
    pub const INODE: u32 = 2;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rarity {
    pub time: u64,
    pub kind: u32,
    pub pid: u32,
    pub tid: u32,
    padding: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct TcpReport {
    head: Rarity,
    pub marked_ns_ago: u64,
    pub bytes_sent: u64,
    pub since_last_sent: u32,
    pub window_limited: u32,
    pub inode: u32,
    pub retransmits: u32,
    pub out_of_order: u32,
    pub min_rtt_us: u32,
    pub is_connecting: u32,
    pub has_nagle: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListenerReport {
    head: Rarity,
    pub address: [u8; 16],
    pub family: u16,
    pub port: u16,
    pub inode: u32,
    pub backlog: u32,
    pub drops: u32,
    pub is_full: u32,
    pub is_target: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct LockReport {
    head: Rarity,
    pub holder_tid: u32,
    pub class: u32,
    pub holder_name: [u8; 16],
    pub name: [u8; 64],
    pub folder: [u8; 64],
}

/// The structure that a record of a ring buffer begins with.
pub fn read<T: aya::Pod>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any bytes are a `Pod`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

// SAFETY: it holds only integers, with no padding between them.
unsafe impl aya::Pod for Settings {}
// SAFETY: the same.
unsafe impl aya::Pod for Site {}
// SAFETY: the same.
unsafe impl aya::Pod for KnownSocket {}
// SAFETY: the same.
unsafe impl aya::Pod for Description {}
// SAFETY: the same.
unsafe impl aya::Pod for Rarity {}
// SAFETY: the same.
unsafe impl aya::Pod for TcpReport {}
// SAFETY: the same.
unsafe impl aya::Pod for ListenerReport {}
// SAFETY: the same.
unsafe impl aya::Pod for LockReport {}
