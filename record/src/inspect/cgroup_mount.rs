//! Finds the folder of a cgroup, in the hierarchy that has a given controller.
//!
//! In a cgroup namespace, the kernel writes the paths of cgroups and of mounts' roots relative to
//! the namespace's root. One outside it begins with `/..`, and the names that those stand for are
//! not told.

use std::fs;
use std::path::{Component, Path, PathBuf};

use offtrace_format::{Pid, Tid};

/// The most folders that are tried for the names that a namespace hides.
const MAX_CANDIDATES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct CgroupMount {
    /// The cgroup that the folder shows. In a container, its ancestors are out of sight.
    root: PathBuf,
    pub folder: PathBuf,
    pub is_unified: bool,
}

impl CgroupMount {
    pub fn find(controller: &str) -> Option<Self> {
        Self::in_file("/proc/self/mountinfo", controller)
    }

    /// The one that shows the most comes first. A container that shares the host's pids sees all
    /// cgroups through the mounts of pid 1.
    pub fn reachable(controller: &str) -> Vec<Self> {
        let mounts = [Self::find(controller), Self::of_process(Pid(1), controller)];
        let mut mounts =
            Vec::from_iter(mounts.into_iter().flatten().filter(|of| of.folder.exists()));
        mounts.sort_by_key(|mount| (mount.is_unified, mount.depth()));
        mounts
    }

    /// The mount that another process has, as the recorder can reach it.
    pub fn of_process(pid: Pid, controller: &str) -> Option<Self> {
        let mount = Self::in_file(&format!("/proc/{pid}/mountinfo"), controller)?;
        let folder =
            Path::new(&format!("/proc/{pid}/root")).join(mount.folder.strip_prefix("/").ok()?);
        Some(Self { folder, ..mount })
    }

    fn in_file(path: &str, controller: &str) -> Option<Self> {
        Self::in_table(&String::from_utf8_lossy(&fs::read(path).ok()?), controller)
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
            Some(Self { root: place.next()?.into(), folder: place.next()?.into(), is_unified })
        });
        let mounts = Vec::from_iter(mounts);
        // A mount on the same folder covers the earlier one.
        let is_covered =
            |at: usize| mounts[at + 1..].iter().any(|of| of.folder == mounts[at].folder);
        let best = (0..mounts.len()).filter(|&at| !is_covered(at));
        let best = best.min_by_key(|&at| (mounts[at].is_unified, mounts[at].depth()))?;
        mounts.into_iter().nth(best)
    }

    /// How far its root lies below the namespace's.
    pub fn depth(&self) -> isize {
        let (levels_up, rest) = split(&self.root);
        rest.components().count() as isize - levels_up as isize
    }

    /// Whether it shows the whole hierarchy. Only the root cgroup has the one file, or lacks the other.
    pub fn shows_all(&self) -> bool {
        match self.is_unified {
            true => self.folder.exists() && !self.folder.join("cgroup.type").exists(),
            false => self.folder.join("release_agent").exists(),
        }
    }

    /// The folder of `cgroup`, which has the thread `member`.
    pub fn folder_of(&self, cgroup: &Path, member: Tid) -> Option<PathBuf> {
        let ((root_up, root), (up, rest)) = (split(&self.root), split(cgroup));
        let is_plain = |step| matches!(step, Component::Normal(_));
        let rest = rest.strip_prefix(&root).ok().filter(|rest| rest.components().all(is_plain))?;
        let hidden_levels = root_up.checked_sub(up)?;
        if hidden_levels == 0 {
            return Some(self.folder.join(rest));
        }
        let mut candidates = vec![self.folder.clone()];
        for _ in 0..hidden_levels {
            let entries = candidates.iter().flat_map(fs::read_dir).flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|of| of.is_dir()));
            candidates = folders.map(|entry| entry.path()).take(MAX_CANDIDATES).collect();
        }
        let (list, member) =
            (if self.is_unified { "cgroup.threads" } else { "tasks" }, member.to_string());
        let has_member = |folder: &PathBuf| {
            fs::read_to_string(folder.join(list))
                .is_ok_and(|all| all.lines().any(|tid| tid == member))
        };
        candidates.into_iter().map(|folder| folder.join(rest)).find(has_member)
    }

    /// What the cgroup in one of its folders is called: its full path, where that can be told.
    pub fn name_of(&self, folder: &Path) -> PathBuf {
        let root = if self.shows_all() { Path::new("/") } else { &self.root };
        root.iter().chain(folder.strip_prefix(&self.folder).unwrap_or(folder)).collect()
    }
}

/// How many levels a path goes up from the namespace's root, and what follows.
fn split(cgroup: &Path) -> (usize, PathBuf) {
    let steps = || cgroup.components().skip(1);
    let levels_up = steps().take_while(|&step| step == Component::ParentDir).count();
    (levels_up, steps().skip(levels_up).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(root: &str, folder: &Path) -> CgroupMount {
        let table = format!(
            "1 0 0:1 / /cpuset rw - cgroup cgroup rw,cpuset\n2 0 0:2 {root} {} rw shared:1 - cgroup2 none rw\n",
            folder.display()
        );
        CgroupMount::in_table(&table, "cpu").unwrap()
    }

    #[test]
    fn a_container_sees_its_own_cgroup_at_the_top_of_the_mount() {
        let folder_of =
            |cgroup| mount("/pod", Path::new("/m")).folder_of(Path::new(cgroup), Tid(7));
        assert_eq!(folder_of("/pod/app"), Some("/m/app".into()));
        assert_eq!(["/", "/pod/..", "/../pod"].map(folder_of), [None, None, None]);
    }

    #[test]
    fn the_names_that_a_namespace_hides_are_found_by_the_member() {
        let top = tempfile::tempdir().unwrap();
        for (folder, threads) in [("a/app", "70\n"), ("b/app", "6\n7\n")] {
            fs::create_dir_all(top.path().join(folder)).unwrap();
            fs::write(top.path().join(folder).join("cgroup.threads"), threads).unwrap();
        }
        let mount = mount("/../..", top.path());
        let found = mount.folder_of(Path::new("/../app"), Tid(7)).unwrap();
        assert_eq!(mount.name_of(&found), Path::new("/b/app"));
        assert_eq!(mount.folder_of(Path::new("/../app"), Tid(8)), None);
    }
}
