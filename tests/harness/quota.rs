//! A cgroup of the test's own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Lab;

/// A cgroup with a CPU quota for each 100 ms, and one below it without.
pub struct Limited {
    folder: PathBuf,
    pub name: String,
}

impl Limited {
    pub fn new(lab: &Lab, quota_ms: u64) -> Self {
        let find = "findmnt -nf -t cgroup -O cpu -o TARGET || findmnt -nf -t cgroup2 -o TARGET";
        let name = format!("offtrace-quota-{}", std::process::id());
        let folder = Path::new(lab.shell(find).ok().stdout.trim()).join(&name);
        fs::create_dir_all(folder.join("inner")).unwrap();
        let limited = Self { folder, name: format!("/{name}") };
        let file = ["cpu.cfs_quota_us", "cpu.max"].map(|name| limited.folder.join(name));
        fs::write(file.iter().find(|file| file.exists()).unwrap(), format!("{quota_ms}000"))
            .unwrap();
        limited
    }

    pub fn command(&self, line: &str) -> String {
        format!("sh -c 'echo $$ >{}; exec {line}'", self.members())
    }

    /// The file that moves a process under the quota.
    pub fn members(&self) -> String {
        format!("{}/inner/cgroup.procs", self.folder.display())
    }

    /// The one that moves it to the top of the hierarchy.
    pub fn top_members(&self) -> String {
        self.folder.with_file_name("cgroup.procs").display().to_string()
    }

    pub fn throttled_ns(&self) -> u64 {
        let stat = fs::read_to_string(self.folder.join("cpu.stat")).unwrap();
        let value =
            |name| stat.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        value("throttled_time ").unwrap_or_else(|| 1000 * value("throttled_usec ").unwrap())
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.folder.join("inner"));
        let _ = fs::remove_dir(&self.folder);
    }
}
