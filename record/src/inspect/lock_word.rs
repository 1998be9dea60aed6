//! Finds the owner in the memory around a futex, if that is a held glibc lock.
//!
//! A futex can be anything, so both the call and every field must be as glibc has them. The eBPF
//! programs have the same rules in `owners.h`.

use super::system_call::SystemCall;

const COMMAND_MASK: u64 = 0x7f;
const FUTEX_LOCK_PI2: i32 = 13;
const MAX_TIDS: u32 = 1 << 22;

const MUTEX_CONTENDED: u32 = 2;
const MUTEX_RECURSIVE: u32 = 1;
const MUTEX_TYPE_MASK: u32 = 3;
const MUTEX_ROBUST: u32 = 16;
/// Sharing between processes, and lock elision.
const MUTEX_OPTIONS: u32 = 0x380;
const MUTEX_SHARED: u32 = 0x80;
const MAX_MUTEX_USERS: u32 = 1 << 16;
/// In `readers`: a writer has the lock, and it is the writers' turn. In either futex: the same, and
/// there are waiters.
const RWLOCK_WRITING: u32 = 3;

pub const MAX_LOCK_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Mutex,
    RobustMutex,
    /// The kernel itself reads the owner from the word.
    PriorityInheriting,
    ReadWrite,
}

/// The lock that a call would wait for, if it is glibc's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserLock {
    kind: Kind,
    is_private: bool,
    pub address: u64,
}

impl UserLock {
    pub fn of(call: &SystemCall) -> Option<Self> {
        let [futex, command, expected, timeout, ..] = call.arguments;
        let is_private = command & libc::FUTEX_PRIVATE_FLAG as u64 != 0;
        let (command, expected) = ((command & COMMAND_MASK) as i32, expected as u32);
        let is_robust = expected.checked_sub(libc::FUTEX_WAITERS).is_some_and(|id| id < MAX_TIDS);
        let (kind, address) = match command {
            _ if call.number != libc::SYS_futex => return None,
            libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => (Kind::PriorityInheriting, futex),
            // Readers wait on the third word, and writers on the fourth.
            libc::FUTEX_WAIT_BITSET if expected == RWLOCK_WRITING => {
                (Kind::ReadWrite, (futex & !7).checked_sub(8)?)
            }
            // That is how Rust's mutex waits, with the same value. glibc's does so only when timed.
            libc::FUTEX_WAIT_BITSET if timeout == 0 => return None,
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if futex % 8 == 0 => match expected {
                MUTEX_CONTENDED => (Kind::Mutex, futex),
                _ if is_robust => (Kind::RobustMutex, futex),
                _ => return None,
            },
            _ => return None,
        };
        Some(Self { kind, is_private, address })
    }

    pub fn size_bytes(self) -> usize {
        match self.kind {
            Kind::PriorityInheriting => 4,
            Kind::ReadWrite => 32,
            Kind::Mutex | Kind::RobustMutex => MAX_LOCK_BYTES,
        }
    }

    /// It may lie in memory that other processes have too, and be held by one of theirs.
    pub fn is_shared(self, memory: &[u8; MAX_LOCK_BYTES]) -> bool {
        let word = |at: usize| u32::from_le_bytes(memory.as_chunks().0[at]);
        match self.kind {
            Kind::ReadWrite => word(7) == 1,
            // Only the word itself is read of this one.
            Kind::PriorityInheriting => !self.is_private,
            Kind::Mutex | Kind::RobustMutex => word(4) & MUTEX_SHARED != 0,
        }
    }

    /// The id is that of the process's own PID namespace.
    pub fn owner(self, memory: &[u8; MAX_LOCK_BYTES]) -> Option<u32> {
        let words: [u32; 10] =
            std::array::from_fn(|at| u32::from_le_bytes(memory.as_chunks().0[at]));
        let [word, count, owner, users, kind, _spins, list @ ..] = words;
        let kind = kind & !MUTEX_OPTIONS;
        let is_used = (1..=MAX_MUTEX_USERS).contains(&users);
        let (is_held, owner) = match self.kind {
            Kind::PriorityInheriting => (true, word & libc::FUTEX_TID_MASK),
            Kind::RobustMutex => {
                let is_robust = kind & !MUTEX_TYPE_MASK == MUTEX_ROBUST;
                (is_used && is_robust && word & libc::FUTEX_TID_MASK == owner, owner)
            }
            Kind::Mutex => {
                let is_plain = kind <= MUTEX_TYPE_MASK && list == [0; 4];
                let is_locked = (1..=MUTEX_CONTENDED).contains(&word)
                    && (count != 0) == (kind == MUTEX_RECURSIVE);
                (is_used && is_plain && is_locked, owner)
            }
            Kind::ReadWrite => {
                let [readers, _, phase, writers, padding @ .., writer, is_shared, _, _] = words;
                let is_written = readers & (phase | 2) & (writers | 2) & RWLOCK_WRITING;
                (is_written == RWLOCK_WRITING && padding == [0; 2] && is_shared <= 1, writer)
            }
        };
        (is_held && (1..MAX_TIDS).contains(&owner)).then_some(owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: [u32; 10] = [2, 0, 77, 1, 0, 0, 0, 0, 0, 0];

    fn owner(command: u64, expected: u64, words: [u32; 10]) -> Option<u32> {
        let call =
            SystemCall { number: libc::SYS_futex, arguments: [0x1000, command, expected, 0, 0, 0] };
        UserLock::of(&call)?.owner(words.map(u32::to_le_bytes).as_flattened().try_into().unwrap())
    }

    #[test]
    fn the_call_and_every_field_must_be_a_mutexs() {
        assert_eq!(owner(0x80, 2, HELD), Some(77));
        // Rust's mutex, and a semaphore.
        assert_eq!((owner(0x89, 2, HELD), owner(0x80, 0, HELD)), (None, None));
        for (field, value) in
            [(0, 0), (0, 3), (1, 1), (2, 0), (2, 1 << 22), (3, 0), (4, 1), (4, 8), (7, 1)]
        {
            let mut words = HELD;
            words[field] = value;
            assert_eq!(owner(0x80, 2, words), None, "{words:?}");
        }
    }
}
