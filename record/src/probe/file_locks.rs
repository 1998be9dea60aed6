//! Finds who holds the file lock that a process waits for, in `/proc/locks`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use offtrace_format::{Nanos, Pid};

use super::system_call::SystemCall;
use crate::host::clock;

/// A reading makes the host's lockers take a slow path, so one serves for this long.
const LIFE: Nanos = Nanos::from_millis(100);
const MAX_BYTES: u64 = 4 << 20;

/// A line: `7: -> POSIX ADVISORY WRITE 4021 fe:00:131 0 EOF`. Only a waiter's has the arrow.
#[derive(Clone, Copy)]
struct Line {
    /// `None` for the lock of an open file, which belongs to no process.
    pid: Option<Pid>,
    inode: u64,
    first_byte: u64,
    last_byte: u64,
}

#[derive(Default)]
pub struct FileLocks {
    /// Each waiter, and the lock that it is listed under.
    waits: Vec<(Line, Line)>,
    /// When the reading began and ended.
    read: Option<(Nanos, Nanos)>,
}

/// The descriptor whose lock the call waits for.
pub fn awaited_descriptor(call: &SystemCall) -> Option<u32> {
    let is_lock = call.number == libc::SYS_flock
        || call.number == libc::SYS_fcntl && call.arguments[1] as i32 == libc::F_SETLKW;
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
        let is_own =
            |line: &Line| line.pid == Some(waiter) && inode.is_none_or(|of| of == line.inode);
        let mut holders = self.waits.iter().filter(|(wait, _)| is_own(wait)).map(|(wait, held)| {
            // A waiter behind another waiter may want other bytes than the holder has.
            held.pid
                .filter(|_| wait.first_byte <= held.last_byte && held.first_byte <= wait.last_byte)
        });
        let first = holders.next()?;
        first.filter(|_| holders.all(|other| other == first))
    }
}

fn parse(list: impl BufRead) -> Vec<(Line, Line)> {
    let (mut waits, mut held) = (Vec::new(), None);
    for text in list.lines().map_while(Result::ok) {
        match text.contains("->") {
            true => waits.extend(parse_line(&text).zip(held)),
            false => held = parse_line(&text),
        }
    }
    waits
}

fn parse_line(text: &str) -> Option<Line> {
    let mut fields = text.split_whitespace().rev();
    let last_byte = fields.next()?.parse().unwrap_or(u64::MAX);
    let first_byte = fields.next()?.parse().ok()?;
    let inode = fields.next()?.rsplit(':').next()?.parse().ok()?;
    let pid = fields.next()?.parse().ok().filter(|&pid| pid != 0).map(Pid);
    Some(Line { pid, inode, first_byte, last_byte })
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
