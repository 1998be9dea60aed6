//! What may be shown of command lines in output that is made for handing around.
//!
//! Early recorders stored them whole, passwords included, without being asked to. Of those, only
//! the program's name is shown. The filters, and the views that list what a trace holds, read all.

use offtrace_format::Text;

use super::catalog::{Catalog, Process, Recording};

impl Recording {
    /// Its recorder masked the command lines, or was told to keep them whole.
    fn has_shareable_command_lines(&self) -> bool {
        self.header
            .option("cmdline")
            .is_some_and(|it| matches!(it.as_bytes(), b"masked" | b"whole"))
    }

    /// What was recorded: a command, pids or a cgroup.
    pub fn shareable_target(&self) -> String {
        let target = self.header.option("target").map(Text::to_utf8).unwrap_or_default();
        let is_command_line = self.is_of_command() || self.has("imported");
        if is_command_line && !self.has_shareable_command_lines() {
            return target.split(' ').next().unwrap_or_default().to_owned();
        }
        target
    }
}

impl Catalog {
    pub fn shareable_title<'a>(&self, process: &'a Process) -> Option<&'a Text> {
        let is_shareable = self.recordings[process.recording].has_shareable_command_lines();
        process.title.as_deref().filter(|_| is_shareable)
    }
}
