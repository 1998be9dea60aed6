//! What the recorder shares with its programs. `programs/layout.h` explains each field.

use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::returns::{MAX_RETURNS, ReturnSlot};

pub const MAX_CALLS: usize = 512;
pub const MAX_CGROUP_NAME: usize = 256;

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
}

pub mod flag {
    pub const LEAVES: u8 = 1;
    pub const ENTERS: u8 = 2;
    pub const PREEMPTED: u8 = 4;
    pub const HARD_INTERRUPT: u8 = 8;
    pub const SOFT_INTERRUPT: u8 = 16;
    pub const TIMEOUT: u8 = 32;
    pub const INNER_OWNER: u8 = 64;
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
    pub own_pid: u32,
    pub pid_namespace: u32,
    pub scope: u32,
    pub cgroup_controller: i32,
    pub is_arm64: u8,
    pub follows_children: u8,
    pub has_waker_stacks: u8,
    pub padding: [u8; 5],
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
    budgets: [AtomicU64; 6],
    clues: [AtomicU64; 8],
    pub tail: AtomicU64,
    tail_padding: [AtomicU64; 7],
}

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
    pub is_mixed: u8,
    pub is_unwound: u8,
    pub return_count: u8,
    pub near_words: u8,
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
pub struct Ends {
    pub family: u16,
    pub protocol: u16,
    pub backlog: u32,
    pub local: End,
    pub remote: End,
}

// SAFETY: it holds only integers, with no padding between them.
unsafe impl aya::Pod for Settings {}
// SAFETY: the same.
unsafe impl aya::Pod for Site {}
// SAFETY: the same.
unsafe impl aya::Pod for Ends {}
