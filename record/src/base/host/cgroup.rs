//! Finds a cgroup's folder, and lists its threads.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use offtrace_format::Tid;

/// The list of threads, in version 2 and in version 1.
const THREAD_LISTS: [&str; 2] = ["cgroup.threads", "tasks"];

/// The cgroup that has a name now. Events stay with the one that they were opened on, so a later one
/// of that name counts only once the capture has moved to it. Clones move together.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub folder: PathBuf,
    pub device: u64,
    inode: Arc<AtomicU64>,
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
        let folder = folder.canonicalize().ok()?;
        let found = fs::metadata(&folder).ok()?;
        Some(Self { folder, device: found.dev(), inode: AtomicU64::new(found.ino()).into() })
    }

    pub fn inode(&self) -> u64 {
        self.inode.load(Ordering::SeqCst)
    }

    /// No cgroup has its name.
    pub fn is_removed(&self) -> bool {
        fs::metadata(&self.folder).is_err_and(|error| is_gone(&error))
    }

    /// The inode of another cgroup that has taken its name.
    pub fn successor(&self) -> Option<u64> {
        Some(fs::metadata(&self.folder).ok()?.ino()).filter(|&inode| inode != self.inode())
    }

    pub fn move_to(&self, successor: u64) {
        self.inode.store(successor, Ordering::SeqCst);
    }

    /// Its own and those of all below it. `None` if that cannot be told right now.
    pub fn threads(&self) -> Option<Vec<Tid>> {
        threads_under(&self.folder).filter(|_| self.successor().is_none())
    }

    /// The options that its hierarchy is mounted with, which name the controllers of version 1.
    pub fn version_1_options(&self) -> Option<String> {
        let table = fs::read("/proc/self/mountinfo").ok()?;
        let device =
            format!("{}:{}", rustix::fs::major(self.device), rustix::fs::minor(self.device));
        let table = String::from_utf8_lossy(&table);
        let line = table.lines().find(|line| line.split(' ').nth(2) == Some(&device))?;
        Some(line.split_once(" - cgroup ")?.1.rsplit(' ').next()?.to_owned())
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
