//! Follows a process's `/tmp/perf-PID.map`, in which a runtime names its JIT code.
//!
//! Lines have no times, and an address is used again. So the file is read often, and each line is
//! known to have appeared between two readings. A forked child also has the code that its parent
//! had at the fork, which only the parent's file names.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Weak};

use offtrace_format::{MAX_TEXT_BYTES, Nanos, Pid};

use super::open::{open_in_root, reopen};
use crate::base::host::{clock, proc};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME_BYTES_IN_ALL: usize = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;
/// A line that was replaced is kept this long, for the samples that are still on their way.
const GRACE: Nanos = Nanos::from_millis(5000);
/// A JVM lists its code only when asked, and goes on to free and reuse it without a word.
const SNAPSHOT_LIFE: Nanos = Nanos::from_millis(60_000);

/// Code is inherited through at most so many forks.
const MAX_GENERATIONS: usize = 8;

#[derive(Clone, Debug)]
pub struct Entry {
    pub code: Range<u64>,
    pub name: Box<[u8]>,
    /// It was written after the first of these times, and no later than the second.
    written: (Nanos, Nanos),
    /// An earlier line named some of its addresses.
    is_reuse: bool,
}

/// What one file says.
#[derive(Clone, Debug, Default)]
struct Lines {
    /// By start, without overlap.
    current: BTreeMap<u64, Entry>,
    /// Each with the earliest time at which it can have been replaced.
    replaced: Vec<(Entry, Nanos)>,
    /// The lines of the first reading have no times of their own, but are no later than this.
    first_written: Nanos,
    /// The file was read after the recording, so no line has a time.
    is_undated: bool,
    /// It is a JVM's, which was last written at this time.
    snapshot_time: Option<Nanos>,
}

/// An ancestor's lines, as far as they were known when it forked.
#[derive(Clone, Debug)]
struct Inherited {
    lines: Arc<Lines>,
    forked: Nanos,
}

#[derive(Debug, Default)]
pub struct JitMap {
    /// Children share them, until more are read.
    lines: Arc<Lines>,
    /// The parent first.
    inherited: Vec<Inherited>,
    /// The versions of `lines` that children were given.
    bequeathed: Vec<Weak<Lines>>,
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
    /// Reads, once, what a process of an imported recording has left behind, with its last names.
    pub fn read_left_by(&mut self, pid: Pid) {
        if std::mem::replace(&mut self.read_at, Nanos::MAX) == Nanos::ZERO
            && let Some(file) =
                open_in_root("/", format!("tmp/perf-{pid}.map").as_ref()).as_ref().and_then(reopen)
        {
            let size = file.metadata().map_or(0, |found| found.len());
            // Nothing tells when a child put its own code over its parent's.
            let latest = if self.inherited.is_empty() { Nanos::ZERO } else { Nanos::MAX };
            Arc::make_mut(&mut self.lines).is_undated = true;
            self.read_new_lines(&file, size.min(MAX_FILE_BYTES), (Nanos::ZERO, latest));
        }
    }

    /// The map of a child that is forked at `time`.
    pub fn fork(&mut self, time: Nanos) -> Self {
        self.bequeathed.retain(|old| old.strong_count() > 0 && old.as_ptr() != &*self.lines);
        let in_use = self.bequeathed.iter().filter_map(Weak::upgrade);
        // A parent that compiles between its forks costs a copy for each child.
        if in_use.map(|lines| lines.current.len()).sum::<usize>() > MAX_ENTRIES {
            return Self { is_refused: true, ..Self::default() };
        }
        self.bequeathed.push(Arc::downgrade(&self.lines));
        let own = Inherited { lines: self.lines.clone(), forked: time };
        let all = [own].into_iter().chain(self.inherited.iter().cloned());
        let inherited = all.filter(|of| !of.lines.current.is_empty()).take(MAX_GENERATIONS);
        Self { inherited: inherited.collect(), ..Self::default() }
    }

    /// A running process, and then those that it descends from by forks without an exec, each with
    /// its start. This can hang while one of them calls exec.
    pub fn lineage(pid: Pid) -> Vec<(Pid, Nanos)> {
        let line = std::iter::successors(Some(pid), |&pid| forked_from(pid));
        line.take(1 + MAX_GENERATIONS)
            .map_while(|pid| Some((pid, proc::start_time(pid)?)))
            .collect()
    }

    /// The map of a process whose fork was not seen.
    pub fn of_lineage(lineage: &[(Pid, Nanos)]) -> Self {
        lineage.windows(2).rfold(Self::default(), |mut map, pair| {
            let ((_, forked), (parent, born)) = (pair[0], pair[1]);
            map.refresh(parent, born, Nanos::MAX);
            // A start time is rounded down to a tick of 10 ms.
            map.fork(forked + Nanos::from_millis(10))
        })
    }

    /// Reads what was added, unless the last reading came after `time`. A file from before `born`
    /// is that of an earlier process with the same pid.
    pub fn refresh(&mut self, pid: Pid, born: Nanos, time: Nanos) {
        if time < self.read_at {
            return;
        }
        let (before, now) = (self.read_at, clock::now());
        self.read_at = now;
        if self.lines.replaced.iter().any(|(_, until)| *until + GRACE <= now) {
            Arc::make_mut(&mut self.lines).replaced.retain(|(_, until)| *until + GRACE > now);
        }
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
            let latest = (modified + clock::STAMP_LAG).clamp(before, now);
            let written = if is_first && self.inherited.is_empty() {
                Arc::make_mut(&mut self.lines).first_written = latest;
                (Nanos::ZERO, Nanos::ZERO)
            } else {
                (before, latest)
            };
            self.is_refused |= found.len() > MAX_FILE_BYTES;
            let offset_before = self.offset;
            self.read_new_lines(&file, found.len().min(MAX_FILE_BYTES), written);
            let is_due = offset_before == 0 || self.lines.snapshot_time.is_some();
            if is_due && self.lines.snapshot_time != Some(modified) && is_snapshot(&file) {
                Arc::make_mut(&mut self.lines).snapshot_time = Some(modified);
            }
        }
        self.file = Some(file);
    }

    /// `None` also where it cannot be told which of two names the address had at `time`.
    pub fn find(&self, address: u64, time: Nanos) -> Option<&Entry> {
        let own = self.lines.find(address, time);
        if self.inherited.is_empty() || own.is_some_and(|own| own.written.1 <= time) {
            return own;
        }
        let inherited = self.find_inherited(address);
        match self.lines.covering(address).any(|entry| entry.written.0 <= time) {
            // The child may have put its own code over the parent's by then.
            true => {
                own.filter(|own| !own.is_reuse || inherited.is_some_and(|old| old.name == own.name))
            }
            false => inherited.or(own.filter(|own| !own.is_reuse)),
        }
    }

    fn find_inherited(&self, address: u64) -> Option<&Entry> {
        let Inherited { lines, forked } =
            self.inherited.iter().find(|Inherited { lines, forked }| {
                lines.covering(address).any(|entry| entry.written.0 < *forked)
            })?;
        let entry = lines.find(address, *forked)?;
        if lines.is_undated {
            return Some(entry).filter(|entry| !entry.is_reuse);
        }
        let written = entry.written.1.max(lines.first_written);
        // After the fork, both may have compiled something else to the same new address. A child
        // that keeps a map would have named its own.
        let is_from_before = written <= *forked + clock::STAMP_LAG || self.file.is_some();
        (written <= *forked || is_from_before && !entry.is_reuse).then_some(entry)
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
            if self.lines.current.len() + self.lines.replaced.len() >= MAX_ENTRIES
                || self.name_bytes > MAX_NAME_BYTES_IN_ALL
            {
                self.is_refused = true;
                // A line that is not kept must still end the names that it replaces.
                self.replace(&code, (Nanos::ZERO, Nanos::ZERO));
            } else if self
                .lines
                .current
                .get(&code.start)
                .is_none_or(|old| old.code != code || *old.name != *name)
            {
                let is_reuse = self.replace(&code, written);
                self.name_bytes += name.len();
                let entry = Entry { code, name: name.into(), written, is_reuse };
                Arc::make_mut(&mut self.lines).current.insert(entry.code.start, entry);
            }
        }
    }

    /// Returns whether any of the addresses had a name.
    fn replace(&mut self, code: &Range<u64>, written: (Nanos, Nanos)) -> bool {
        let mut had_name = self.inherited.iter().any(|of| of.lines.last_within(code).is_some());
        let lines = Arc::make_mut(&mut self.lines);
        while let Some(start) = lines.last_within(code).map(|old| old.code.start)
            && let Some(old) = lines.current.remove(&start)
        {
            had_name = true;
            self.name_bytes -= old.name.len();
            lines.replaced.extend((written.1 > Nanos::ZERO).then_some((old, written.0)));
        }
        if had_name {
            self.replaced_until = self.replaced_until.max(written.1);
        }
        had_name
    }
}

impl Lines {
    fn find(&self, address: u64, time: Nanos) -> Option<&Entry> {
        if self.snapshot_time.is_some_and(|written| written + SNAPSHOT_LIFE < time) {
            return None;
        }
        let current = self.last_within(&(address..address.saturating_add(1)));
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

    fn last_within(&self, code: &Range<u64>) -> Option<&Entry> {
        let (_, entry) = self.current.range(..code.end).next_back()?;
        (entry.code.end > code.start).then_some(entry)
    }

    /// The lines that name the address, or did so lately.
    fn covering(&self, address: u64) -> impl Iterator<Item = &Entry> {
        let earlier = self.replaced.iter().map(|(entry, _)| entry);
        let current = self.last_within(&(address..address.saturating_add(1)));
        current.into_iter().chain(earlier.filter(move |entry| entry.code.contains(&address)))
    }
}

/// Only `jcmd Compiler.perfmap` pads both numbers to 16 digits behind `0x`.
fn is_snapshot(file: &File) -> bool {
    let mut head = [0; 38];
    file.read_exact_at(&mut head, 0).is_ok()
        && head.chunks(19).all(|number| number.starts_with(b"0x0") && number.ends_with(b" "))
}

/// The parent, if both still run the program that it forked in.
fn forked_from(pid: Pid) -> Option<Pid> {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let read = |pid: Pid| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let field =
            |number: usize| after_name.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        // Each exec places the code and the stack anew. They read as 0 without the right to know.
        Some((field(4)?, field(9)?, (field(26)?, field(28).filter(|&stack| stack != 0)?)))
    };
    let (parent, _, places) = read(pid).filter(|(_, flags, _)| flags & FORKED_WITHOUT_EXEC != 0)?;
    let parent = Pid(parent.try_into().ok()?);
    (read(parent)?.2 == places).then_some(parent)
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
    fn only_the_map_of_a_jvm_expires() {
        for (line, later) in
            [("0x0000000000001000 0x0000000000000010 a\n", None), ("0x1000 10 a\n", Some("a"))]
        {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, line).unwrap();
            let mut map = JitMap { file: file.reopen().ok(), ..JitMap::default() };
            let now = clock::now();
            map.refresh(proc::own_pid(), Nanos::ZERO, now);
            assert_eq!(name(&map, 0x1008, (now + SNAPSHOT_LIFE).0 - 5_000_000_000), Some("a"));
            assert_eq!(name(&map, 0x1008, (now + SNAPSHOT_LIFE).0 + 5_000_000_000), later);
        }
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

    #[test]
    fn a_child_has_the_names_from_before_its_fork_until_it_replaces_them() {
        let millis = Nanos::from_millis;
        let between = |from, to| (millis(from), millis(to));
        let mut parent = JitMap::default();
        parent.add_lines(b"1000 10 kept\n2000 10 old\n3000 10 old\n4000 10 old\n", between(0, 10));
        // The fork is joined late, when the parent has gone on.
        parent.add_lines(b"2000 10 about then\n5000 10 about then\n", between(90, 200));
        parent.add_lines(b"3000 10 later\n6000 10 later\n", between(200, 300));
        let mut child = parent.fork(millis(100));
        parent.add_lines(b"1000 10 later\n", between(300, 400));
        child.add_lines(b"4000 10 own\n", between(500, 600));
        let grandchild = child.fork(millis(700));

        let addresses = [0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000];
        let names =
            |map, at| addresses.map(|address| name(map, address, millis(at).0).unwrap_or("?"));
        assert_eq!(names(&child, 450), ["kept", "?", "old", "old", "?", "?"]);
        assert_eq!(names(&child, 550), ["kept", "?", "old", "?", "?", "?"]);
        assert_eq!(names(&child, 650), ["kept", "?", "old", "own", "?", "?"]);
        assert_eq!(names(&grandchild, 750), names(&child, 750));
    }
}
