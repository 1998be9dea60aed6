//! Finds who holds the file lock that a process waits for, in `/proc/locks`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use offtrace_format::{Nanos, Pid};

use super::system_call::SystemCall;
use crate::base::host::clock;
use crate::base::raw::LockedFile;

/// A reading makes the host's lockers take a slow path, so one serves for this long.
const LIFE: Nanos = Nanos::from_millis(100);
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// It belongs to an open file, and conflicts only with its own kind.
    Flock,
    /// It belongs to a process.
    Posix,
    /// It belongs to an open file, and conflicts with those of processes too.
    OpenFile,
}

/// A line: `7: -> POSIX ADVISORY WRITE 4021 fe:00:131 0 EOF`. Only a waiter's has the arrow.
#[derive(Clone, Copy, Debug)]
pub struct LockLine {
    pub kind: LockKind,
    pub is_exclusive: bool,
    /// Who took it. `None` for [`LockKind::OpenFile`].
    pub pid: Option<Pid>,
    pub file: LockedFile,
    pub first_byte: u64,
    pub last_byte: u64,
}

#[derive(Default)]
pub struct FileLocks {
    /// Each waiter, and the lock that it is listed under.
    waits: Vec<(LockLine, LockLine)>,
    /// When the reading began and ended.
    read: Option<(Nanos, Nanos)>,
}

/// The descriptor whose lock the call waits for.
pub fn awaited_descriptor(call: &SystemCall) -> Option<u32> {
    let is_lock = call.number == libc::SYS_flock
        || call.number == libc::SYS_fcntl
            && matches!(call.arguments[1] as i32, libc::F_SETLKW | libc::F_OFD_SETLKW);
    is_lock.then_some(call.arguments[0] as u32)
}

impl FileLocks {
    /// Returns when the list was read. Before Linux 5.14 the inode number is not known.
    pub fn holder(&mut self, waiter: Pid, inode: Option<u64>) -> (Nanos, Option<Pid>) {
        let now = clock::now();
        let since = match self.read {
            Some((since, until)) if now < until + LIFE => since,
            _ => {
                let list =
                    File::open("/proc/locks").map(|file| BufReader::new(file.take(MAX_BYTES)));
                self.waits = list.map(parse).unwrap_or_default();
                self.read = Some((now, clock::now()));
                now
            }
        };
        (since, self.find(waiter, inode))
    }

    /// Lines name no threads, so all waits of the process on the file must agree.
    fn find(&self, waiter: Pid, inode: Option<u64>) -> Option<Pid> {
        let is_own = |line: &LockLine| {
            line.pid == Some(waiter) && inode.is_none_or(|of| of == line.file.inode)
        };
        let mut holders = self.waits.iter().filter(|(wait, _)| is_own(wait)).map(|(wait, held)| {
            // A waiter behind another waiter may want other bytes than the holder has.
            held.pid
                .filter(|_| wait.first_byte <= held.last_byte && held.first_byte <= wait.last_byte)
        });
        let first = holders.next()?;
        first.filter(|_| holders.all(|other| other == first))
    }
}

fn parse(list: impl BufRead) -> Vec<(LockLine, LockLine)> {
    let (mut waits, mut held) = (Vec::new(), None);
    for text in list.lines().map_while(Result::ok) {
        match text.contains("->") {
            true => waits.extend(parse_line(&text).zip(held)),
            false => held = parse_line(&text),
        }
    }
    waits
}

/// The locks that are held on the host, as far as a bounded reading goes.
pub fn held_locks() -> impl Iterator<Item = LockLine> {
    let list = File::open("/proc/locks").map(|file| BufReader::new(file.take(MAX_BYTES)));
    let lines = list.into_iter().flat_map(BufRead::lines).map_while(Result::ok);
    lines.filter(|text| !text.contains("->")).filter_map(|text| parse_line(&text))
}

/// `None` also for a lease. A descriptor's `fdinfo` has the same lines.
pub fn parse_line(text: &str) -> Option<LockLine> {
    let mut fields = text.split_whitespace().rev();
    let last_byte = fields.next()?.parse().unwrap_or(u64::MAX);
    let first_byte = fields.next()?.parse().ok()?;
    let (device, inode) = fields.next()?.rsplit_once(':')?;
    let (major, minor) = device.split_once(':')?;
    let device = (u32::from_str_radix(major, 16).ok()?, u32::from_str_radix(minor, 16).ok()?);
    let pid = fields.next()?.parse().ok().filter(|&pid| pid != 0).map(Pid);
    let is_exclusive = fields.next()? == "WRITE";
    let kind = match fields.nth(1)? {
        "FLOCK" => LockKind::Flock,
        "POSIX" => LockKind::Posix,
        "OFDLCK" => LockKind::OpenFile,
        _ => return None,
    };
    let file = LockedFile { inode: inode.parse().ok()?, device };
    Some(LockLine { kind, is_exclusive, pid, file, first_byte, last_byte })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_has_the_bytes_that_the_waiter_wants() {
        let list = "1: POSIX  ADVISORY  WRITE 10 fe:00:7 0 9\n\
                    1: -> POSIX  ADVISORY  WRITE 11 fe:00:7 0 EOF\n\
                    1:  -> POSIX  ADVISORY  WRITE 12 fe:00:7 20 29\n\
                    2: FLOCK  ADVISORY  WRITE 13 fe:00:8 0 EOF\n\
                    2: -> FLOCK  ADVISORY  READ 11 fe:00:8 0 EOF\n\
                    3: OFDLCK ADVISORY  WRITE -1 fe:00:9 0 EOF\n\
                    3: -> POSIX  ADVISORY  WRITE 14 fe:00:9 0 EOF\n";
        let locks = FileLocks { waits: parse(list.as_bytes()), read: None };
        let asked = [(11, Some(7)), (11, Some(8)), (11, None), (12, None), (14, None), (10, None)];
        let found = asked.map(|(pid, inode)| locks.find(Pid(pid), inode).map(|pid| pid.0));
        assert_eq!(found, [Some(10), Some(13), None, None, None, None]);
    }
}
