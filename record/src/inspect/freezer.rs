//! Tells whether the version 1 freezer holds a thread. That of version 2 shows in its stack.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use offtrace_format::Tid;

use super::cgroup_mount::CgroupMount;
use crate::base::host::proc;

pub struct Freezer(CgroupMount);

impl Freezer {
    pub fn find() -> Option<Self> {
        CgroupMount::find("freezer").filter(|mount| !mount.is_unified).map(Self)
    }

    pub fn holds(&self, tid: Tid) -> Option<bool> {
        let cgroup = proc::cgroup_for(tid, b"freezer")?;
        let folder = self.0.folder_of(OsStr::from_bytes(cgroup.as_bytes()).as_ref(), tid)?;
        // The root has no such file, and cannot be frozen.
        Some(fs::read(folder.join("freezer.state")).is_ok_and(|state| state != b"THAWED\n"))
    }
}
