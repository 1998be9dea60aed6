//! Finds the folder of a cgroup, in the hierarchy that has a given controller.

use std::fs;
use std::path::{Component, Path, PathBuf};

#[derive(Debug, PartialEq, Eq)]
pub struct CgroupMount {
    /// The cgroup that the folder shows. In a container, its ancestors are out of sight.
    root: PathBuf,
    folder: PathBuf,
    pub is_unified: bool,
}

impl CgroupMount {
    pub fn find(controller: &str) -> Option<Self> {
        let table = fs::read("/proc/self/mountinfo").ok()?;
        Self::in_table(&String::from_utf8_lossy(&table), controller)
    }

    /// Version 1 has the controller if it is mounted at all. Of several mounts, one shows the most.
    pub fn in_table(table: &str, controller: &str) -> Option<Self> {
        let mounts = table.lines().filter_map(|line| {
            let (place, system) = line.split_once(" - ")?;
            let (mut place, mut system) = (place.split(' ').skip(3), system.split(' '));
            let is_unified = match (system.next()?, system.nth(1)?) {
                ("cgroup", options) if options.split(',').any(|name| name == controller) => false,
                ("cgroup2", _) => true,
                _ => return None,
            };
            Some((is_unified, place.next()?, place.next()?))
        });
        let (is_unified, root, folder) = mounts.min_by_key(|of| (of.0, of.1.len()))?;
        Some(Self { root: root.into(), folder: folder.into(), is_unified })
    }

    pub fn folder_of(&self, cgroup: &Path) -> Option<PathBuf> {
        // A cgroup outside the recorder's cgroup namespace has `..` in its path.
        let is_below =
            |path: &&Path| path.components().all(|step| matches!(step, Component::Normal(_)));
        Some(self.folder.join(cgroup.strip_prefix(&self.root).ok().filter(is_below)?))
    }
}
