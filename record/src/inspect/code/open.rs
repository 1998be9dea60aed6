//! Opens the very file that a target mapped, and nothing else.
//!
//! The target controls the path. By now it may name a successor, a FIFO or a symbolic link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path};

use offtrace_format::Nanos;
use rustix::fs::{MemfdFlags, Mode, OFlags, ResolveFlags, memfd_create, open, openat, openat2};
use rustix::io::Errno;

use crate::base::host::{clock, proc};
use crate::base::raw::{MappedFile, Stamp};

/// overlayfs keeps the number of its layer in the bits above.
const INODE_MASK: u64 = (1 << 48) - 1;
/// Opening with this has no side effect, whatever kind of file it is.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Tells one content of one file from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: u64,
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

/// What the kernel sets a probe in. Containers of one image share it, on a device of their own each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    /// `None` on overlayfs.
    device: Option<u64>,
    number: u64,
    changed: (i64, i64),
}

impl Inode {
    pub fn of(file: &File) -> Option<Self> {
        const OVERLAYFS: u32 = 0x794c_7630;
        let is_overlay = rustix::fs::fstatfs(file).is_ok_and(|of| of.f_type as u32 == OVERLAYFS);
        let found = file.metadata().ok()?;
        Some(Self {
            device: (!is_overlay).then_some(found.dev()),
            number: found.ino() & INODE_MASK,
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }
}

/// A file that was found and checked, and is not open for reading yet.
pub struct Located {
    handle: File,
    pub identity: Identity,
}

impl Located {
    pub fn find(mapped: &MappedFile, by: &Stamp) -> Option<Self> {
        let check = |handle: File| {
            let identity = Identity::of(&handle)?;
            ((identity.inode ^ mapped.inode) & INODE_MASK == 0).then_some(Self { handle, identity })
        };
        // This reaches a deleted file too, but only while the process lives.
        let link = format!("/proc/{}/map_files/{:x}-{:x}", by.tid, mapped.start, mapped.end);
        // Asked after an identity was taken, this shows that it is no successor's. Unlike following
        // the link, it needs no capability.
        let is_still_mapped = || std::fs::symlink_metadata(&link).is_ok();
        let linked = open(&link, HANDLE, Mode::empty()).ok().map(File::from).and_then(check);
        linked.filter(|_| is_still_mapped()).or_else(|| {
            let path = Path::new(OsStr::from_bytes(mapped.path.as_bytes().strip_prefix(b"/")?));
            let roots = [format!("/proc/{}/root", by.tid), "/".to_owned()];
            // A successor can get the inode number of a deleted file, or overwrite it in place.
            let candidates = roots.iter().filter_map(|root| check(open_in_root(root, path)?));
            let is_older = |changed| {
                changed + clock::STAMP_LAG <= by.time || changed <= by.time && is_still_mapped()
            };
            candidates.into_iter().find(|located| located.changed_at().is_some_and(is_older))
        })
    }

    pub fn open(self) -> Option<File> {
        reopen(&self.handle)
    }

    fn changed_at(&self) -> Option<Nanos> {
        Some(clock::instant_at(
            &self.handle.metadata().ok()?,
            MetadataExt::ctime,
            MetadataExt::ctime_nsec,
        ))
    }
}

/// Opens for reading what a handle stands for, if that is a regular file.
pub fn reopen(handle: &File) -> Option<File> {
    Identity::of(handle)?;
    // A lease on the file would make a blocking open wait for its holder.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty()).ok().map(File::from)
}

/// A handle for a path below `root`. The kernel reports resolved paths, so any link on the way was
/// put there since, and is not followed.
pub fn open_in_root(root: &str, path: &Path) -> Option<File> {
    resolve(root, path, ResolveFlags::NO_SYMLINKS)
}

/// The same for a file whose content is checked anyway. Links are followed, but never out of `root`.
pub fn follow_in_root(root: &str, path: &Path) -> Option<File> {
    resolve(root, path, ResolveFlags::NO_MAGICLINKS)
}

fn resolve(root: &str, path: &Path, links: ResolveFlags) -> Option<File> {
    let root = open(root, HANDLE, Mode::empty()).ok()?;
    let handle = match openat2(&root, path, HANDLE, Mode::empty(), ResolveFlags::IN_ROOT | links) {
        // Before Linux 5.6, or under an older seccomp profile: one step at a time, through no link.
        Err(Errno::NOSYS | Errno::PERM) => {
            path.components().try_fold(root, |folder, step| match step {
                Component::Normal(name) => {
                    openat(&folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())
                }
                _ => Err(Errno::INVAL),
            })
        }
        result => result,
    };
    handle.ok().map(File::from)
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
