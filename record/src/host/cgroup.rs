//! Finds a cgroup's folder, and lists its threads.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use offtrace_format::Tid;

/// The list of threads, in version 2 and in version 1.
const THREAD_LISTS: [&str; 2] = ["cgroup.threads", "tasks"];

/// One cgroup, and not a later one of its name: events stay with the one that they were opened on.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub folder: PathBuf,
    inode: u64,
}

impl Cgroup {
    /// `name` is a folder, or a path as `/proc/PID/cgroup` shows it.
    pub fn find(name: &Path) -> Option<Self> {
        let below = name.strip_prefix("/").unwrap_or(name);
        let own = name.is_absolute().then(|| name.to_owned());
        let mut candidates =
            own.into_iter().chain(mounts().into_iter().map(|mount| mount.join(below)));
        let folder = candidates
            .find(|folder| THREAD_LISTS.iter().any(|list| folder.join(list).is_file()))?;
        Some(Self { inode: fs::metadata(&folder).ok()?.ino(), folder })
    }

    pub fn is_removed(&self) -> bool {
        fs::metadata(&self.folder)
            .map_or_else(|error| is_gone(&error), |now| now.ino() != self.inode)
    }

    /// Its own and those of all below it. `None` if a list that exists cannot be read.
    pub fn threads(&self) -> Option<Vec<Tid>> {
        let listed = threads_under(&self.folder)?;
        Some(if self.is_removed() { Vec::new() } else { listed })
    }
}

/// The hierarchy that perf events follow comes first.
pub fn mounts() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let rank = |line: &[u8]| {
        let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let has_perf =
            fields.get(3)?.split(|&byte| byte == b',').any(|option| option == b"perf_event");
        let rank = match fields[2] {
            b"cgroup" if has_perf => 0,
            b"cgroup2" => 1,
            _ => return None,
        };
        Some((rank, PathBuf::from(OsStr::from_bytes(fields[1]))))
    };
    let mut mounts: Vec<_> = table.split(|&byte| byte == b'\n').filter_map(rank).collect();
    mounts.sort_by_key(|&(rank, _)| rank);
    mounts.into_iter().map(|(_, path)| path).collect()
}

fn is_gone(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV))
}

fn threads_under(folder: &Path) -> Option<Vec<Tid>> {
    let (mut tids, mut unvisited) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = unvisited.pop() {
        for list in THREAD_LISTS {
            match fs::read_to_string(folder.join(list)) {
                // A thread outside the recorder's PID namespace is listed as 0, which is no tid.
                Ok(text) => tids.extend(text.lines().filter_map(|line| line.parse::<Tid>().ok())),
                Err(error) if is_gone(&error) => {}
                Err(_) => return None,
            }
        }
        let entries = match fs::read_dir(&folder) {
            Err(error) if is_gone(&error) => continue,
            entries => entries.ok()?.flatten(),
        };
        unvisited.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    Some(tids)
}
