//! What `fdinfo` says of a descriptor, and which descriptors hold a lock that another wants.

use std::fs::File;
use std::io::Read;

use offtrace_format::{Pid, Tid};

use crate::base::host::proc;
use crate::inspect::file_locks::{self, LockKind, LockLine};
use crate::inspect::system_call::SystemCall;

const MAX_FDINFO_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub struct DescriptorInfo {
    pub can_read: bool,
    pub can_write: bool,
    /// Not before Linux 5.14.
    pub inode: Option<u64>,
    /// Those that are held through it.
    pub locks: Vec<LockLine>,
    /// For an `epoll` set, each descriptor with its events.
    pub watched: Vec<(u32, i32)>,
}

impl DescriptorInfo {
    pub fn read(tid: Tid, number: u32) -> Option<Self> {
        let mut text = String::new();
        File::open(format!("/proc/{tid}/fdinfo/{number}"))
            .ok()?
            .take(MAX_FDINFO_BYTES)
            .read_to_string(&mut text)
            .ok()?;
        let values = |key: &'static str| {
            text.lines().filter_map(move |line| line.strip_prefix(key)).map(str::trim)
        };
        let mode = i64::from_str_radix(values("flags:").next()?, 8).ok()? as i32 & libc::O_ACCMODE;
        Some(Self {
            can_read: mode != libc::O_WRONLY,
            can_write: mode != libc::O_RDONLY,
            inode: values("ino:").next().and_then(|inode| inode.parse().ok()),
            watched: values("tfd:").filter_map(parse_watched).collect(),
            locks: values("lock:").filter_map(file_locks::parse_line).collect(),
        })
    }
}

/// Such as `5 events: 19 data: 5 ...`.
fn parse_watched(line: &str) -> Option<(u32, i32)> {
    let mut words = line.split_whitespace();
    Some((words.next()?.parse().ok()?, u32::from_str_radix(words.nth(1)?, 16).ok()? as i32))
}

/// The lock that a blocked call asks for.
#[derive(Clone, Copy, Debug)]
pub struct WantedLock {
    pub kind: LockKind,
    is_exclusive: bool,
    first_byte: u64,
    last_byte: u64,
}

impl WantedLock {
    /// It takes the target's mmap lock.
    pub fn of(tid: Tid, call: &SystemCall) -> Option<Self> {
        let [_, command, details, ..] = call.arguments;
        let whole =
            |kind, is_exclusive| Self { kind, is_exclusive, first_byte: 0, last_byte: u64::MAX };
        if call.number == libc::SYS_flock {
            return Some(whole(LockKind::Flock, command as i32 & libc::LOCK_EX != 0));
        }
        let kind =
            if command as i32 == libc::F_OFD_SETLKW { LockKind::OpenFile } else { LockKind::Posix };
        // A `struct flock`: the type and the origin in one word, the start, and the length.
        let mut words = [[0; 8]; 3];
        (proc::read_memory(tid, details, words.as_flattened_mut()) == size_of_val(&words))
            .then_some(())?;
        let [head, start, length] = words.map(i64::from_le_bytes);
        let lock = whole(kind, i32::from(head as i16) == libc::F_WRLCK);
        Some(match (i32::from((head >> 16) as i16), u64::try_from(start), u64::try_from(length)) {
            (libc::SEEK_SET, Ok(first_byte), Ok(0)) => Self { first_byte, ..lock },
            (libc::SEEK_SET, Ok(first_byte), Ok(length)) => {
                Self { first_byte, last_byte: first_byte + length - 1, ..lock }
            }
            _ => lock,
        })
    }

    /// `waiter` wants this one.
    pub fn is_refused_by(&self, held: &LockLine, waiter: Pid) -> bool {
        let is_own = [self.kind, held.kind] == [LockKind::Posix; 2] && held.pid == Some(waiter);
        (self.kind == LockKind::Flock) == (held.kind == LockKind::Flock)
            && (self.is_exclusive || held.is_exclusive)
            && self.first_byte <= held.last_byte
            && held.first_byte <= self.last_byte
            && !is_own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_refused_only_by_one_of_its_family_on_its_bytes() {
        let wanted = WantedLock {
            kind: LockKind::Posix,
            is_exclusive: false,
            first_byte: 10,
            last_byte: 19,
        };
        let is_refused =
            |line| wanted.is_refused_by(&file_locks::parse_line(line).unwrap(), Pid(7));
        assert!(is_refused("1: POSIX ADVISORY WRITE 8 fe:00:7 0 EOF"));
        assert!(is_refused("1: OFDLCK ADVISORY WRITE -1 fe:00:7 19 30"));
        assert!(!is_refused("1: POSIX ADVISORY WRITE 7 fe:00:7 0 EOF"));
        assert!(!is_refused("1: POSIX ADVISORY READ 8 fe:00:7 0 EOF"));
        assert!(!is_refused("1: POSIX ADVISORY WRITE 8 fe:00:7 0 9"));
        assert!(!is_refused("1: FLOCK ADVISORY WRITE 8 fe:00:7 0 EOF"));
    }
}
