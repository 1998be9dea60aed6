//! Opens the very file that a target mapped, and nothing else.
//!
//! The target controls the path. By now it may name a successor, a FIFO or a symbolic link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use offtrace_format::Nanos;
use rustix::fs::{MemfdFlags, Mode, OFlags, ResolveFlags, memfd_create, open, openat, openat2};
use rustix::io::Errno;

use crate::host::{clock, proc};
use crate::raw::{MappedFile, Stamp};

/// overlayfs keeps the number of its layer in the bits above.
const INODE_MASK: u64 = (1 << 48) - 1;
/// Opening with this has no side effect, whatever kind of file it is.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Tells one content of one file from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u64,
    inode: u64,
    pub size: u64,
    modified: (i64, i64),
}

impl Identity {
    pub fn of(file: &File) -> Option<Self> {
        let found = file.metadata().ok().filter(|found| found.is_file())?;
        let modified = (found.mtime(), found.mtime_nsec());
        Some(Self { device: found.dev(), inode: found.ino(), size: found.len(), modified })
    }
}

/// A file that was found and checked, and is not open for reading yet.
pub struct Located {
    handle: File,
    pub identity: Identity,
}

impl Located {
    pub fn find(mapped: &MappedFile, by: &Stamp) -> Option<Self> {
        let check = |handle: OwnedFd| {
            let handle = File::from(handle);
            let identity = Identity::of(&handle)?;
            ((identity.inode ^ mapped.inode) & INODE_MASK == 0).then_some(Self { handle, identity })
        };
        // This reaches a deleted file too, but only while the process lives.
        let link = format!("/proc/{}/map_files/{:x}-{:x}", by.tid, mapped.start, mapped.end);
        open(link, HANDLE, Mode::empty()).ok().and_then(check).or_else(|| {
            let path = OsStr::from_bytes(mapped.path.as_bytes().strip_prefix(b"/")?);
            let roots = [format!("/proc/{}/root", by.tid), "/".to_owned()];
            // A successor can get the inode number of a deleted file, or overwrite it in place.
            let mapped_at = clock::unix_time_at(by.time);
            let candidates = roots.iter().filter_map(|root| check(open_below(root, path)?));
            candidates.into_iter().find(|located| located.changed_at() <= Some(mapped_at))
        })
    }

    pub fn open(self) -> Option<File> {
        File::open(format!("/proc/self/fd/{}", self.handle.as_raw_fd())).ok()
    }

    fn changed_at(&self) -> Option<Nanos> {
        let found = self.handle.metadata().ok()?;
        let nanos = found.ctime().saturating_mul(1_000_000_000).saturating_add(found.ctime_nsec());
        nanos.try_into().ok().map(Nanos)
    }
}

fn open_below(root: &str, path: &OsStr) -> Option<OwnedFd> {
    let root = open(root, HANDLE, Mode::empty()).ok()?;
    // The kernel reports resolved paths, so any link on the way was put there since.
    let no_links = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    match openat2(&root, path, HANDLE, Mode::empty(), no_links) {
        // Before Linux 5.6, or under an older seccomp profile.
        Err(Errno::NOSYS | Errno::PERM) => {
            openat(&root, path, HANDLE | OFlags::NOFOLLOW, Mode::empty()).ok()
        }
        result => result.ok(),
    }
}

/// A copy of the recorder's own vDSO, which is that of every 64-bit process.
pub fn own_vdso() -> Option<File> {
    let mappings = proc::executable_mappings(proc::own_pid().leader());
    let vdso = mappings.iter().find(|mapping| mapping.path.as_bytes() == b"[vdso]")?;
    let mut image = vec![0; usize::try_from(vdso.end - vdso.start).ok()?];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, vdso.start).ok()?;
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&image).ok()?;
    Some(file)
}
