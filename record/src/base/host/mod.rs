//! Facts about the machine that the recorder runs on.

pub mod account;
pub mod cgroup;
pub mod clock;
pub mod command_line;
pub mod containers;
pub mod cpus;
pub mod kallsyms;
pub mod memory;
pub mod privilege;
pub mod proc;
pub mod timed_reader;
pub mod tracefs;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offtrace_format::Text;

pub fn path_text(path: &Path) -> Text {
    Text::new(path.as_os_str().as_bytes())
}

/// Reads a file of `/proc/sys` that holds one number.
pub fn sysctl(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}
