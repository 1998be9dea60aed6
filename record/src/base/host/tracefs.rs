//! Reads tracepoint descriptions, mounting tracefs if it must.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags, Mode, OFlags, accessat, open, openat};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags};

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

pub struct Tracefs(OwnedFd);

impl Tracefs {
    pub fn open() -> io::Result<Self> {
        MOUNT_POINTS
            .into_iter()
            .find_map(|path| Self::mounted_at(path).ok())
            .map_or_else(|| Self::mount_privately().or_else(|_| Self::mount_for_everyone()), Ok)
    }

    /// The `format` file of a tracepoint, such as `sched/sched_switch`.
    pub fn format(&self, name: &str) -> io::Result<String> {
        self.read(format!("events/{name}/format"))
    }

    pub fn id(&self, name: &str) -> io::Result<u64> {
        self.read(format!("events/{name}/id"))?.trim().parse().map_err(io::Error::other)
    }

    fn read(&self, path: String) -> io::Result<String> {
        let file = openat(&self.0, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        io::read_to_string(File::from(file))
    }

    fn mounted_at(path: &str) -> io::Result<Self> {
        let root = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        accessat(&root, "events", Access::EXISTS, AtFlags::EACCESS)?;
        Ok(Self(root))
    }

    /// A mount that is attached nowhere leaves the host as it was. It needs Linux 5.2.
    fn mount_privately() -> io::Result<Self> {
        let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_create(&context)?;
        let root = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty());
        Ok(Self(root?))
    }

    fn mount_for_everyone() -> io::Result<Self> {
        mount::mount("tracefs", MOUNT_POINTS[0], "tracefs", MountFlags::empty(), None)?;
        Self::mounted_at(MOUNT_POINTS[0])
    }
}
