//! Numbered files: `FILE.000001` and so on.

use std::fs;
use std::path::{Path, PathBuf};

use offtrace_format::RecordingId;

use super::file::siblings;
use super::ledger::{Ledger, Slot};
use crate::Options;

/// A longer number that is not in the ledger is someone's date, and no file of an earlier series.
const LAST_OF_SIX_DIGITS: u64 = 999_999;

pub struct Series {
    pub ledger: Ledger,
    last_number: u64,
    keep: usize,
}

impl Series {
    /// It goes on where an earlier run stopped, so a restart neither overwrites nor piles up files.
    pub fn new(base: &Path, options: &Options) -> Self {
        let mut ledger = Ledger::open(base, options.owner);
        ledger.forget_missing();
        let number = |entry: fs::DirEntry| {
            let (name, stem) = (entry.file_name(), base.file_name()?.as_encoded_bytes());
            let suffix = str::from_utf8(name.as_encoded_bytes().strip_prefix(stem)?).ok()?;
            Slot::of_suffix(suffix)?.number().filter(|&number| number <= LAST_OF_SIX_DIGITS)
        };
        let numbers =
            siblings(base).filter_map(number).chain(ledger.slots().filter_map(Slot::number));
        let last_number = numbers.max().unwrap_or(0);
        Self { ledger, last_number, keep: options.keep.unwrap_or(usize::MAX) }
    }

    /// Oldest first.
    pub fn numbered(&self) -> impl DoubleEndedIterator<Item = Slot> {
        self.ledger.slots().filter(|slot| slot.number().is_some())
    }

    /// The next number that no file has, and its path.
    pub fn coming(&self) -> (Slot, PathBuf) {
        let mut number = self.last_number + 1;
        while fs::symlink_metadata(self.ledger.path(Slot::Numbered(number))).is_ok() {
            number += 1;
        }
        (Slot::Numbered(number), self.ledger.path(Slot::Numbered(number)))
    }

    /// Takes in a file that has just got its name.
    pub fn add(&mut self, slot: Slot, recording: RecordingId) {
        self.last_number = self.last_number.max(slot.number().unwrap_or(0));
        self.ledger.add(slot, recording);
    }

    /// Removes the oldest files beyond the number to keep, and saves the ledger.
    pub fn prune(&mut self) {
        self.ledger.forget_missing();
        for slot in Vec::from_iter(self.numbered().rev().skip(self.keep)) {
            self.ledger.remove(slot);
        }
        self.ledger.save();
    }
}
