//! Finds the sessions that keep a PostgreSQL backend from a lock, as `pg_blocking_pids` would.
//!
//! `LOCK` and `PROCLOCK` begin alike in every supported version. The two places in `PGPROC` are
//! found by what they hold, so a layout that differs gives no answer and not a wrong one.

use std::iter::successors;

use offtrace_format::{Pid, Tid};

use crate::inspect::code::ProgramVariable;
use crate::inspect::runtime::memory::Memory;

const MAX_PGPROC_HEAD_BYTES: u64 = 256;
const MAX_SESSIONS: usize = 4096;
const PROCLOCK_PROC: u64 = 8;
const PROCLOCK_HOLD_MASK: u64 = 24;
const PROCLOCK_LOCK_LINK: u64 = 32;
const LOCK_HOLDERS: u64 = 24;
const LOCK_WAITERS: u64 = 40;
/// A link has its predecessor first.
const LINK_NEXT: u64 = 8;
/// For each mode from `AccessShareLock` to `AccessExclusiveLock`, a bit for each that it conflicts with.
const CONFLICTS: [u32; 8] = [0x100, 0x180, 0x1e0, 0x1f0, 0x1d8, 0x1f8, 0x1fc, 0x1fe];

pub struct PostgresLocks(ProgramVariable);

impl Default for PostgresLocks {
    fn default() -> Self {
        Self(ProgramVariable::new("MyProc"))
    }
}

impl PostgresLocks {
    /// All pids are those that the server knows. It takes the target's mmap lock.
    pub fn blockers(&mut self, tid: Tid, own_pid: Pid) -> Option<Vec<Pid>> {
        let memory = &Memory::of(tid);
        let own = memory.pointer(self.0.address_in(tid)?, 0)?;
        let pid_at = (16..MAX_PGPROC_HEAD_BYTES)
            .step_by(4)
            .find(|&at| memory.u32(own, at) == Some(own_pid.0))?;
        // The lock that it waits for is followed by its `PROCLOCK`, which names both, and by the mode.
        let lock_at = (16..MAX_PGPROC_HEAD_BYTES).step_by(8).find(|&at| {
            let named = memory
                .pointer(own, at + 8)
                .and_then(|it| memory.pointer(it, 0).zip(memory.pointer(it, PROCLOCK_PROC)));
            named.is_some() && named == memory.pointer(own, at).map(|lock| (lock, own))
        })?;
        let (lock, mode_of) =
            (memory.pointer(own, lock_at)?, |session| memory.u32(session, lock_at + 16));
        let conflicts = *CONFLICTS.get(mode_of(own)?.checked_sub(1)? as usize)?;
        let list = |head: u64| {
            let links = successors(memory.pointer(head, LINK_NEXT), |&link| {
                memory.pointer(link, LINK_NEXT)
            });
            links.take_while(move |&link| link != head).take(MAX_SESSIONS)
        };
        let holders =
            list(lock.wrapping_add(LOCK_HOLDERS)).map(|link| link.wrapping_sub(PROCLOCK_LOCK_LINK));
        let holders = holders.filter(|&it| {
            memory.pointer(it, 0) == Some(lock)
                && memory.u32(it, PROCLOCK_HOLD_MASK).is_some_and(|held| held & conflicts != 0)
        });
        let mut sessions = Vec::from_iter(
            holders.filter_map(|it| memory.pointer(it, PROCLOCK_PROC)).filter(|&it| it != own),
        );
        if sessions.is_empty() {
            let ahead = list(lock.wrapping_add(LOCK_WAITERS)).take_while(|&session| session != own);
            let is_in_the_way = |&session: &u64| {
                memory.pointer(session, lock_at) == Some(lock)
                    && mode_of(session).is_some_and(|mode| {
                        conflicts.checked_shr(mode).is_some_and(|bit| bit & 1 == 1)
                    })
            };
            sessions.extend(ahead.filter(is_in_the_way));
        }
        // A prepared transaction has no process.
        Some(
            sessions
                .into_iter()
                .filter_map(|session| memory.u32(session, pid_at))
                .filter(|&pid| pid != 0)
                .map(Pid)
                .collect(),
        )
    }
}
