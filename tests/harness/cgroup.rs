//! A cgroup of the test's own, in either version.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Lab;

pub struct Cgroup {
    pub folder: PathBuf,
    /// The last part of its path.
    pub name: String,
}

impl Cgroup {
    /// `controller` has its name of version 1. The cgroup lies below this process's own there.
    pub fn new(lab: &Lab, controller: &str) -> Self {
        let find = format!(
            "findmnt -nf -t cgroup -O {controller} -o TARGET || findmnt -nf -t cgroup2 -o TARGET"
        );
        let all = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = all.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        });
        let name = lab.path("").file_name().unwrap().to_str().unwrap().to_owned();
        let folder = Path::new(lab.shell(&find).ok().stdout.trim())
            .join(own.unwrap_or_default())
            .join(&name);
        fs::create_dir(&folder).unwrap();
        Self { folder, name }
    }

    /// The names are those of version 1 and of version 2.
    pub fn file(&self, names: [&str; 2]) -> Option<PathBuf> {
        names.into_iter().map(|name| self.folder.join(name)).find(|file| file.exists())
    }

    pub fn set(&self, names: [&str; 2], value: &str) {
        fs::write(self.file(names).unwrap(), value).unwrap();
    }

    pub fn forbid_swap(&self) {
        self.file(["memory.swappiness", "memory.swap.max"])
            .into_iter()
            .for_each(|file| fs::write(file, "0").unwrap());
    }

    /// The number behind `key` in one of its files.
    pub fn count(&self, names: [&str; 2], key: &str) -> u64 {
        let text = fs::read_to_string(self.file(names).unwrap()).unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {key} in {text}")).parse().unwrap()
    }

    pub fn command(&self, line: &str) -> String {
        format!("sh -c 'echo $$ >{}/cgroup.procs; exec {line}'", self.folder.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        crate::wait_until("the cgroup is empty", || fs::remove_dir(&self.folder).is_ok());
    }
}
