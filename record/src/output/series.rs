//! Numbered files: `FILE.000001` and so on.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use offtrace_format::MAGIC;

use super::file::{siblings, with_suffix};

const DIGITS: usize = 6;

pub struct Series {
    base: PathBuf,
    last_number: u64,
    /// Oldest first.
    files: VecDeque<PathBuf>,
    keep: usize,
}

impl Series {
    /// It goes on where an earlier run stopped, so a restart neither overwrites nor piles up files.
    pub fn new(base: &Path, keep: Option<usize>) -> Self {
        let number = |entry: fs::DirEntry| {
            let name = PathBuf::from(entry.file_name());
            let digits = name.extension()?.to_str().filter(|digits| digits.len() >= DIGITS)?;
            let number =
                digits.parse::<u32>().ok().filter(|_| name.file_stem() == base.file_name());
            number.map(u64::from)
        };
        let mut numbers: Vec<u64> = siblings(base).filter_map(number).collect();
        numbers.sort_unstable();
        let files = numbers
            .iter()
            .map(|&number| numbered(base, number))
            .filter(|path| is_trace(path))
            .collect();
        let last_number = numbers.last().copied().unwrap_or(0);
        Self { base: base.to_owned(), last_number, files, keep: keep.unwrap_or(usize::MAX) }
    }

    /// Oldest first.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// What [`next_path`](Self::next_path) will return.
    pub fn coming_path(&self) -> PathBuf {
        numbered(&self.base, self.last_number + 1)
    }

    pub fn next_path(&mut self) -> PathBuf {
        self.last_number += 1;
        self.files.push_back(numbered(&self.base, self.last_number));
        numbered(&self.base, self.last_number)
    }

    /// A file that was moved away no longer counts.
    pub fn forget_missing(&mut self) {
        self.files.retain(|path| path.exists());
    }

    /// Removes the oldest files beyond the number to keep.
    pub fn prune(&mut self) {
        for path in self.files.drain(..self.files.len().saturating_sub(self.keep)) {
            // It may have been moved away, which is just as good.
            let _ = fs::remove_file(path);
        }
    }
}

fn numbered(base: &Path, number: u64) -> PathBuf {
    with_suffix(base, &format!(".{number:0DIGITS$}"))
}

/// Nothing else is ever removed.
pub fn is_trace(path: &Path) -> bool {
    let mut head = [0; MAGIC.len()];
    let is_regular = fs::symlink_metadata(path).is_ok_and(|found| found.is_file());
    is_regular
        && File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head == MAGIC
}
