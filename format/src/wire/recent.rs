//! What the writer and the reader both remember within a chunk, so that it need not be repeated.
//!
//! A few threads and sockets make up most events. One byte for each compresses to a few bits,
//! which their ids of three or four bytes do not.

use crate::{Cpu, Sample, SiteId, Tid};

const SLOTS: usize = 125;
/// The first value that the context suggests, and the second.
const FIRST_GUESS: u64 = SLOTS as u64;
/// From here up, a code is a value plus this. All below take one byte.
const LITERAL: u64 = 128;
pub const MAX_VALUE: u64 = u64::MAX - LITERAL;
const CPU_SLOTS: usize = 256;

/// The last value that fell into each slot.
pub struct RecentValues([u64; SLOTS]);

impl Default for RecentValues {
    fn default() -> Self {
        Self([0; SLOTS])
    }
}

impl RecentValues {
    /// `value` is at most [`MAX_VALUE`].
    #[inline]
    pub fn encode(&mut self, value: u64, guesses: [u64; 2]) -> u64 {
        let slot = value % SLOTS as u64;
        match guesses {
            [first, _] if first == value => FIRST_GUESS,
            [_, second] if second == value => FIRST_GUESS + 1,
            _ if std::mem::replace(&mut self.0[slot as usize], value) == value => slot,
            _ => value + LITERAL,
        }
    }

    /// `None` for a code that no writer gives.
    #[inline(always)]
    pub fn decode(&mut self, code: u64, guesses: [u64; 2]) -> Option<u64> {
        match code {
            ..FIRST_GUESS => Some(self.0[code as usize]),
            FIRST_GUESS..LITERAL => guesses.get((code - FIRST_GUESS) as usize).copied(),
            LITERAL.. => {
                let value = code - LITERAL;
                self.0[(value % SLOTS as u64) as usize] = value;
                Some(value)
            }
        }
    }
}

/// What was last said of the threads whose ids fall into one slot.
#[derive(Clone, Copy, Default)]
pub struct LastOfThread {
    /// Without its `next`.
    pub wait: Option<(Sample, Option<SiteId>)>,
    pub socket: u64,
    pub waker: Tid,
    /// The tid of the thread that took its CPU, plus 1; or 0.
    pub next: u64,
}

pub struct History {
    pub tids: RecentValues,
    pub inodes: RecentValues,
    pub next_threads: RecentValues,
    pub wakers: RecentValues,
    threads: [LastOfThread; SLOTS],
    running: [Tid; CPU_SLOTS],
    /// Those of the last event that had one.
    pub last_cpu: Cpu,
    pub last_tid: Tid,
    pub last_inode: u64,
}

impl Default for History {
    fn default() -> Self {
        Self {
            tids: RecentValues::default(),
            inodes: RecentValues::default(),
            next_threads: RecentValues::default(),
            wakers: RecentValues::default(),
            threads: [LastOfThread::default(); SLOTS],
            running: [Tid(0); CPU_SLOTS],
            last_cpu: Cpu(0),
            last_tid: Tid(0),
            last_inode: 0,
        }
    }
}

impl History {
    #[inline(always)]
    pub fn thread(&mut self, tid: Tid) -> &mut LastOfThread {
        &mut self.threads[tid.0 as usize % SLOTS]
    }

    /// The thread that last got this CPU.
    #[inline(always)]
    pub fn running(&mut self, cpu: Cpu) -> &mut Tid {
        &mut self.running[cpu.0 as usize % CPU_SLOTS]
    }

    #[inline(always)]
    pub fn tid_guesses(&mut self, cpu: Cpu) -> [u64; 2] {
        [self.running(cpu).0.into(), self.last_tid.0.into()]
    }

    #[inline(always)]
    pub fn waker_guesses(&mut self, cpu: Cpu, wakee: Tid) -> [u64; 2] {
        [self.thread(wakee).waker.0.into(), self.running(cpu).0.into()]
    }

    #[inline(always)]
    pub fn next_guesses(&mut self, tid: Tid) -> [u64; 2] {
        [0, self.thread(tid).next]
    }

    #[inline(always)]
    pub fn inode_guesses(&mut self, tid: Tid) -> [u64; 2] {
        [self.thread(tid).socket, self.last_inode]
    }
}
