//! Follows a process's `/tmp/perf-PID.map`, in which a runtime names its JIT code.
//!
//! Lines have no times, and an address is used again. So the file is read often, and each line is
//! known to have appeared between two readings.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use offtrace_format::{MAX_TEXT_BYTES, Nanos, Pid};

use super::open::{open_in_root, reopen};
use crate::host::{clock, proc};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME_BYTES_IN_ALL: usize = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;
/// A line that was replaced is kept this long, for the samples that are still on their way.
const GRACE: Nanos = Nanos::from_millis(5000);

#[derive(Debug)]
pub struct Entry {
    pub code: Range<u64>,
    pub name: Box<[u8]>,
    /// It was written after the first of these times, and no later than the second.
    written: (Nanos, Nanos),
}

#[derive(Debug, Default)]
pub struct JitMap {
    /// By start, without overlap.
    current: BTreeMap<u64, Entry>,
    /// Each with the earliest time at which it can have been replaced.
    replaced: Vec<(Entry, Nanos)>,
    /// No code has been replaced since this time, as far as the file has been read.
    pub replaced_until: Nanos,
    name_bytes: usize,
    file: Option<File>,
    /// The end of the last whole line, and the bytes before it, which show whether it was rewritten.
    offset: u64,
    tail: Vec<u8>,
    read_at: Nanos,
    /// There is a file that must not or cannot be used.
    pub is_refused: bool,
}

impl JitMap {
    /// The map that a process of an imported recording has left behind, with its last names.
    pub fn left_by(pid: Pid) -> Self {
        let mut map = Self::default();
        if let Some(file) =
            open_in_root("/", format!("tmp/perf-{pid}.map").as_ref()).as_ref().and_then(reopen)
        {
            let size = file.metadata().map_or(0, |found| found.len());
            map.read_new_lines(&file, size.min(MAX_FILE_BYTES), Default::default());
        }
        map
    }

    /// Reads what was added, unless the last reading came after `time`. A file from before `born`
    /// is that of an earlier process with the same pid.
    pub fn refresh(&mut self, pid: Pid, born: Nanos, time: Nanos) {
        if time < self.read_at {
            return;
        }
        let (before, now) = (self.read_at, clock::now());
        self.read_at = now;
        self.replaced.retain(|(_, until)| *until + GRACE > now);
        let is_deleted = |file: &File| file.metadata().is_ok_and(|found| found.nlink() == 0);
        let is_first = self.file.is_none();
        if self.file.as_ref().is_none_or(is_deleted)
            && let Some(file) = self.open(pid, born)
        {
            (self.file, self.offset, self.tail) = (Some(file), 0, Vec::new());
        }
        let Some(file) = self.file.take() else { return };
        if let Ok(found) = file.metadata() {
            // The last write dates every line. Its stamp can be early, but never late.
            let modified = clock::instant_at(&found, MetadataExt::mtime, MetadataExt::mtime_nsec);
            let written = if is_first {
                (Nanos::ZERO, Nanos::ZERO)
            } else {
                (before, (modified + clock::STAMP_LAG).clamp(before, now))
            };
            self.is_refused |= found.len() > MAX_FILE_BYTES;
            self.read_new_lines(&file, found.len().min(MAX_FILE_BYTES), written);
        }
        self.file = Some(file);
    }

    /// `None` also where it cannot be told which of two names the address had at `time`.
    pub fn find(&self, address: u64, time: Nanos) -> Option<&Entry> {
        let current = self.current.range(..=address).next_back().map(|(_, entry)| entry);
        let current = current.filter(|entry| entry.code.contains(&address));
        if let Some(entry) = current.filter(|entry| entry.written.1 <= time) {
            return Some(entry);
        }
        let mut earlier =
            self.replaced.iter().rev().filter(|(entry, _)| entry.code.contains(&address));
        match earlier.find(|(entry, _)| entry.written.0 <= time) {
            Some((entry, until)) => (entry.written.1 <= time && time < *until).then_some(entry),
            // A runtime may write the line a moment after the code first runs.
            None => current,
        }
    }

    fn open(&mut self, pid: Pid, born: Nanos) -> Option<File> {
        // The process may have ended since, and then its root is taken to be the recorder's.
        let status = proc::status(pid.leader()).filter(|status| !status.has_exited());
        let root = status.map_or("/".to_owned(), |_| format!("/proc/{pid}/root"));
        let name = format!("tmp/perf-{}.map", status.map_or(pid, |status| status.own_pid));
        let handle = open_in_root(&root, name.as_ref())?;
        let found = handle.metadata().ok()?;
        if clock::instant_at(&found, MetadataExt::mtime, MetadataExt::mtime_nsec) + clock::STAMP_LAG
            < born
        {
            return None;
        }
        // A second link would let the target show the recorder a file that it cannot read itself.
        let is_its_own = found.uid() == 0 || status.is_none_or(|status| status.uid == found.uid());
        let is_safe = found.is_file() && found.nlink() == 1 && is_its_own;
        self.is_refused |= !is_safe;
        is_safe.then(|| reopen(&handle))?
    }

    fn read_new_lines(&mut self, file: &File, size: u64, written: (Nanos, Nanos)) {
        // The JVM writes the whole file anew each time that it is asked.
        let mut tail = vec![0; self.tail.len()];
        if file.read_exact_at(&mut tail, self.offset - self.tail.len() as u64).is_err()
            || tail != self.tail
        {
            (self.offset, self.tail) = (0, Vec::new());
        }
        while self.offset < size {
            let mut block = vec![0; BLOCK_BYTES.min((size - self.offset) as usize)];
            if file.read_exact_at(&mut block, self.offset).is_err() {
                return;
            }
            let whole = match block.iter().rposition(|&byte| byte == b'\n') {
                Some(last) => &block[..=last],
                // The last line is still being written.
                None if block.len() < BLOCK_BYTES => return,
                None => &block[..],
            };
            self.add_lines(whole, written);
            self.offset += whole.len() as u64;
            self.tail = whole[whole.len().saturating_sub(256)..].to_vec();
        }
    }

    /// Only lines that end in a line break count.
    pub fn add_lines(&mut self, text: &[u8], written: (Nanos, Nanos)) {
        let lines =
            text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        for (code, name) in lines.filter_map(parse_line) {
            if self.current.len() + self.replaced.len() >= MAX_ENTRIES
                || self.name_bytes > MAX_NAME_BYTES_IN_ALL
            {
                self.is_refused = true;
                // A line that is not kept must still end the names that it replaces.
                self.replace(&code, (Nanos::ZERO, Nanos::ZERO));
            } else if self
                .current
                .get(&code.start)
                .is_none_or(|old| old.code != code || *old.name != *name)
            {
                self.replace(&code, written);
                self.name_bytes += name.len();
                self.current.insert(code.start, Entry { code, name: name.into(), written });
            }
        }
    }

    fn replace(&mut self, code: &Range<u64>, written: (Nanos, Nanos)) {
        while let Some((&start, _)) =
            self.current.range(..code.end).next_back().filter(|(_, old)| old.code.end > code.start)
            && let Some(old) = self.current.remove(&start)
        {
            self.name_bytes -= old.name.len();
            self.replaced_until = self.replaced_until.max(written.1);
            self.replaced.extend((written.1 > Nanos::ZERO).then_some((old, written.0)));
        }
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut rest = line.trim_ascii();
    let mut number = || {
        let (word, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (start, size) = (number()?, number().filter(|&size| size > 0)?);
    Some((start..start.checked_add(size)?, &rest[..rest.len().min(MAX_TEXT_BYTES)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(map: &JitMap, address: u64, time: u64) -> Option<&str> {
        map.find(address, Nanos(time)).map(|entry| str::from_utf8(&entry.name).unwrap())
    }

    #[test]
    fn lines_are_read_as_runtimes_write_them() {
        let mut map = JitMap::default();
        let text = "1000 10 JS:~get app.js:3\n0x2000 0x0000000000000010 void a.B.c(int, long)\r\n\
                    junk\n3000 0 empty\nffffffffffffffff 2 wraps\n4000 10\n5000 10 half writ";
        map.add_lines(text.as_bytes(), Default::default());
        assert_eq!(name(&map, 0x100f, 1), Some("JS:~get app.js:3"));
        assert_eq!(name(&map, 0x2000, 1), Some("void a.B.c(int, long)"));
        for address in [0x1010, 0x3000, 0x4000, 0x5000, u64::MAX] {
            assert_eq!(name(&map, address, 1), None, "{address:#x}");
        }
    }

    #[test]
    fn an_address_has_the_name_of_its_time_or_none() {
        let mut map = JitMap::default();
        map.add_lines(b"1000 100 old\n", (Nanos(10), Nanos(20)));
        assert_eq!(name(&map, 0x1010, 15), Some("old"));
        map.add_lines(b"1008 10 new\n", (Nanos(50), Nanos(60)));
        assert_eq!(
            [30, 55, 60].map(|time| name(&map, 0x1010, time)),
            [Some("old"), None, Some("new")]
        );
        assert_eq!([30, 70].map(|time| name(&map, 0x1080, time)), [Some("old"), None]);
    }
}
