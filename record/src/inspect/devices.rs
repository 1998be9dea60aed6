//! Names the disk that an open file is on, without asking its file system, which could hang.

use std::fs;
use std::path::Path;

use offtrace_format::{Nanos, Text, Tid};
use rustc_hash::FxHashMap;

use crate::base::host::{clock, path_text, proc};

/// A mount's id is given out again once it is gone.
const LIFE: Nanos = Nanos::from_millis(5000);
/// Nothing in these waits for a device.
const MEMORY_FILE_SYSTEMS: [&str; 7] =
    ["devtmpfs", "devpts", "proc", "sysfs", "tmpfs", "cgroup", "cgroup2"];

#[derive(Default)]
pub struct Devices {
    by_mount: FxHashMap<u64, Option<Text>>,
    known_until: Nanos,
}

impl Devices {
    pub fn of_descriptor(&mut self, tid: Tid, number: u32) -> Option<Text> {
        let now = clock::now();
        if now >= self.known_until {
            (self.by_mount, self.known_until) = (FxHashMap::default(), now + LIFE);
        }
        let read = |&id: &u64| {
            let table = fs::read(format!("/proc/{tid}/mountinfo")).ok()?;
            of_mount(&String::from_utf8_lossy(&table), id)
        };
        self.by_mount.entry(proc::mount_id(tid, number)?).or_insert_with_key(read).clone()
    }
}

/// Btrfs has device numbers of its own, and names its disk as the source.
fn of_mount(table: &str, id: u64) -> Option<Text> {
    let line = table
        .lines()
        .find(|line| line.split(' ').next().and_then(|own| own.parse().ok()) == Some(id))?;
    let mut system = line.split_once(" - ")?.1.split(' ');
    let (kind, source) = (system.next()?, system.next()?);
    let by_source = || {
        let node = fs::canonicalize(Some(source).filter(|path| path.starts_with("/dev/"))?).ok()?;
        whole_disk(&Path::new("/sys/class/block").join(node.file_name()?))
    };
    let by_kind = || (!MEMORY_FILE_SYSTEMS.contains(&kind)).then(|| kind.into());
    disk_of_number(line.split(' ').nth(2)?).or_else(by_source).or_else(by_kind)
}

/// `number` is `MAJOR:MINOR`.
pub fn disk_of_number(number: &str) -> Option<Text> {
    whole_disk(&Path::new("/sys/dev/block").join(number))
}

/// Partitions share their disk's queue and its limits.
fn whole_disk(link: &Path) -> Option<Text> {
    let folder = fs::canonicalize(link).ok()?;
    let disk = if folder.join("partition").exists() { folder.parent()? } else { &folder };
    Some(path_text(disk.file_name()?.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_without_a_disk_goes_by_its_type_unless_it_is_in_memory() {
        let table =
            "30 1 0:52 / /srv rw - nfs4 files:/srv rw\n300 1 0:53 / /run rw - tmpfs none rw";
        assert_eq!([30, 300, 3].map(|id| of_mount(table, id)), [Some("nfs4".into()), None, None]);
    }
}
