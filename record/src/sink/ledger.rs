//! The list of the files that a series has written, in the hidden file `.FILE.series` beside them.
//!
//! Neither a name nor the content tells a dump from a copy that someone saved under a like name.
//! So a file is the series' own only if it is listed, and still holds the recording that it did.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Write as _};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use offtrace_format::{Item, Reader, RecordingId};

use super::file::{folder_of, with_suffix};

/// A million files.
const MAX_BYTES: u64 = 48 << 20;

/// A name that a series gives to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// `FILE.old`
    Old,
    /// `FILE`
    Base,
    /// `FILE.000001`
    Numbered(u64),
}

impl Slot {
    /// From what follows `FILE` in the name.
    pub fn of_suffix(suffix: &str) -> Option<Self> {
        let number = || suffix.strip_prefix('.')?.parse::<u32>().ok();
        let slots = [Self::Old, Self::Base].into_iter();
        let mut slots = slots.chain(number().map(|number| Self::Numbered(number.into())));
        slots.find(|slot| slot.to_string() == suffix)
    }

    pub fn number(self) -> Option<u64> {
        if let Self::Numbered(number) = self { Some(number) } else { None }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Old => f.write_str(".old"),
            Self::Base => Ok(()),
            Self::Numbered(number) => write!(f, ".{number:06}"),
        }
    }
}

pub struct Ledger {
    base: PathBuf,
    owner: Option<(u32, u32)>,
    entries: BTreeMap<Slot, RecordingId>,
}

impl Ledger {
    /// Without a list that can be read, no file is the series' own.
    pub fn open(base: &Path, owner: Option<(u32, u32)>) -> Self {
        let mut ledger = Self { base: base.to_owned(), owner, entries: BTreeMap::new() };
        let mut text = String::new();
        let _ = open_regular(&ledger.own_path())
            .map(|file| file.take(MAX_BYTES).read_to_string(&mut text));
        let entry = |line: &str| {
            let (id, suffix) = line.split_once(" FILE")?;
            let recording = RecordingId(u128::from_str_radix(id, 16).ok()?.to_be_bytes());
            Some((Slot::of_suffix(suffix)?, recording))
        };
        ledger.entries = text.lines().filter_map(entry).collect();
        ledger
    }

    pub fn path(&self, slot: Slot) -> PathBuf {
        with_suffix(&self.base, &slot.to_string())
    }

    /// The numbered ones come last, in their order.
    pub fn slots(&self) -> impl DoubleEndedIterator<Item = Slot> {
        self.entries.keys().copied()
    }

    pub fn add(&mut self, slot: Slot, recording: RecordingId) {
        self.entries.insert(slot, recording);
    }

    /// The file was renamed, over whatever had the new name.
    pub fn follow_rename(&mut self, from: Slot, to: Slot) {
        self.entries.remove(&to);
        let moved = self.entries.remove(&from);
        self.entries.extend(moved.map(|recording| (to, recording)));
    }

    /// A file that was moved away no longer counts, and a device or a pipe never did.
    pub fn forget_missing(&mut self) {
        let base = &self.base;
        let found = |slot: &Slot| fs::symlink_metadata(with_suffix(base, &slot.to_string()));
        self.entries.retain(|slot, _| found(slot).is_ok_and(|found| found.is_file()));
    }

    pub fn owns(&self, slot: Slot) -> bool {
        self.entries.get(&slot).is_some_and(|&id| recording_in(&self.path(slot)) == Some(id))
    }

    /// Removes the file, unless another has taken its place.
    pub fn remove(&mut self, slot: Slot) {
        // One that cannot be removed stays on the list, for the next try.
        if !self.owns(slot) || fs::remove_file(self.path(slot)).is_ok() {
            self.entries.remove(&slot);
        }
    }

    /// A failure, as on a full disk, is made up for by the next call. Until then, a restart would
    /// leave the newest file alone, which loses nothing.
    pub fn save(&self) {
        if !self.entries.is_empty() || self.own_path().exists() {
            let _ = self.write();
        }
    }

    fn write(&self) -> io::Result<()> {
        let mut text = String::new();
        for (slot, recording) in &self.entries {
            let _ = writeln!(text, "{recording} FILE{slot}");
        }
        let mut file =
            tempfile::Builder::new().suffix(".series").tempfile_in(folder_of(&self.base))?;
        file.write_all(text.as_bytes())?;
        if let Some((uid, gid)) = self.owner {
            // Some file systems have no owners.
            let _ = std::os::unix::fs::fchown(&file, Some(uid), Some(gid));
        }
        Ok(file.persist(self.own_path()).map(drop)?)
    }

    fn own_path(&self) -> PathBuf {
        let mut name = OsString::from(".");
        name.extend(self.base.file_name());
        name.push(".series");
        self.base.with_file_name(name)
    }
}

fn recording_in(path: &Path) -> Option<RecordingId> {
    match Reader::new(open_regular(path)?).read().ok()?? {
        Item::Chunk(chunk) => Some(chunk.header?.recording),
        Item::Damage(_) => None,
    }
}

/// Others may write to the folder, so it follows no link and waits for no pipe.
fn open_regular(path: &Path) -> Option<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}
