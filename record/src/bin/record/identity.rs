//! The name that this program was called by, and what `offtrace run` adds to a recording.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const RUN: &str = "offtrace run";
/// `sudo` finds programs only here.
const SUDO_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// `offtrace` passes its own name and first word as this program's name.
pub fn name() -> &'static str {
    let called = std::env::args_os().next().unwrap_or_default();
    [RUN, "offtrace record"].into_iter().find(|&name| called == name).unwrap_or("record")
}

pub fn is_run() -> bool {
    name() == RUN
}

/// This command line. `sudo` has its own PATH, so the program is named in full.
pub fn command_line() -> impl Iterator<Item = OsString> {
    let program = match name().split_once(' ') {
        Some((program, task)) => vec![beside_this(program).into(), task.into()],
        None => vec![std::env::current_exe().map_or("record".into(), OsString::from)],
    };
    program.into_iter().chain(std::env::args_os().skip(1))
}

pub fn is_found_by_sudo(program: &Path) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let folder = std::env::split_paths(&folders).find(|folder| folder.join(program).is_file());
    program.components().count() > 1
        || folder.is_none_or(|folder| SUDO_PATH.iter().any(|own| folder == Path::new(own)))
}

/// A failure of the analysis has said so itself, and the status stays the command's.
pub fn print_summary(trace: &Path) -> std::io::Result<()> {
    let mut analyze = Command::new(beside_this("analyze"));
    analyze.args(["summary", "--"]).arg(trace).stdin(Stdio::null()).status().map(drop)
}

fn beside_this(program: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(program)
}
