//! Finds, on this machine, the very binaries and kernel that a `perf.data` was recorded with.

use std::ffi::OsStr;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::raw::MappedFile;
use crate::inspect::code::{KernelSymbols, build_id_of, build_id_path, follow_in_root, reopen};
use crate::source::import::description::Description;
use crate::source::import::scan::KernelMapping;

const KERNEL: &str = "[kernel.kallsyms]";

pub struct Files<'a> {
    pub description: &'a Description,
    /// When the `perf.data` was last written, in seconds and nanoseconds.
    pub written: (i64, i64),
}

impl Files<'_> {
    /// By its build id, at its path or in perf's cache. Without one, by its inode, if it has not
    /// changed since the recording.
    pub fn binary(&self, mapped: &MappedFile, build_id: &[u8]) -> Option<File> {
        let path = Path::new(OsStr::from_bytes(mapped.path.as_bytes()));
        if build_id.is_empty() {
            let file = open(path).filter(|_| self.description.is_of_this_host())?;
            let found = file.metadata().ok()?;
            return (found.ino() == mapped.inode
                && (found.ctime(), found.ctime_nsec()) <= self.written)
                .then_some(file);
        }
        let cached = ["elf", "vdso"].map(|name| cached(build_id, name));
        let mut files = [path.to_owned()]
            .into_iter()
            .chain(cached.into_iter().flatten())
            .filter_map(|path| open(&path));
        files.find(|file| build_id_of(file).is_some_and(|found| found == build_id))
    }

    pub fn kernel(&self, mapping: &KernelMapping) -> KernelSymbols {
        let build_id = mapping.build_id.as_ref().or(self.description.build_ids.get(&KERNEL.into()));
        let is_running = match (build_id, KernelSymbols::own_build_id()) {
            (Some(recorded), Some(own)) => own == *recorded,
            _ => self.description.is_of_this_host(),
        };
        let own = is_running.then(|| File::open("/proc/kallsyms").ok()).flatten();
        let lists = own.into_iter().chain(build_id.and_then(|id| open(&cached(id, "kallsyms")?)));
        let place = |list| {
            KernelSymbols::of_recording(
                BufReader::new(list),
                &mapping.symbol,
                mapping.address,
                build_id.cloned().unwrap_or_default(),
            )
        };
        lists.into_iter().find_map(place).unwrap_or_default()
    }
}

fn open(path: &Path) -> Option<File> {
    reopen(&follow_in_root("/", path.strip_prefix("/").ok()?)?)
}

/// `perf record` copies what it saw into `~/.debug`.
fn cached(build_id: &[u8], name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".debug").join(build_id_path(build_id)?).join(name))
}
