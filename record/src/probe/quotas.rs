//! Finds the CPU quotas that a thread is under, in either version of cgroups.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use offtrace_format::{Nanos, Text, Tid};
use rustc_hash::FxHashMap;

use super::cgroup_mount::CgroupMount;
use crate::host::{clock, path_text, proc};
use crate::raw::{Body, Quota};

/// A cgroup is read once for all its threads, and trusted this long.
const LIFE: Nanos = Nanos::from_millis(250);

pub struct QuotaReader {
    mount: Option<CgroupMount>,
    /// By the thread's own cgroup.
    known: FxHashMap<Text, Vec<Quota>>,
    known_until: Nanos,
}

impl QuotaReader {
    pub fn new() -> Self {
        let mount = CgroupMount::find("cpu");
        Self { mount, known: FxHashMap::default(), known_until: Nanos::ZERO }
    }

    pub fn read(&mut self, tid: Tid) -> Option<Body> {
        let (mount, now) = (self.mount.as_ref()?, clock::now());
        if now >= self.known_until {
            (self.known, self.known_until) = (FxHashMap::default(), now + LIFE);
        }
        let quotas =
            self.known.entry(proc::cgroup_for(tid, b"cpu")?).or_insert_with_key(|cgroup| {
                let ancestors = Path::new(OsStr::from_bytes(cgroup.as_bytes())).ancestors();
                ancestors.filter_map(|cgroup| quota_of(mount, cgroup)).collect()
            });
        let with_time = |quota: &Quota| Some((quota.clone(), throttled_time(&quota.folder)?));
        Some(Body::Quotas(quotas.iter().filter_map(with_time).collect()))
    }
}

fn quota_of(mount: &CgroupMount, cgroup: &Path) -> Option<Quota> {
    let folder = mount.folder_of(cgroup)?;
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    // No limit is `max` or -1.
    let micros = |text: &str| Some(Nanos(text.trim().parse::<u64>().ok()?.checked_mul(1000)?));
    let (quota, period) = match read("cpu.max") {
        Some(both) => {
            both.split_once(' ').and_then(|(quota, period)| micros(quota).zip(micros(period)))?
        }
        None => (micros(&read("cpu.cfs_quota_us")?)?, micros(&read("cpu.cfs_period_us")?)?),
    };
    let cgroup_id = fs::metadata(&folder).ok()?.ino();
    Some(Quota { cgroup_id, cgroup: path_text(cgroup), folder: folder.into(), quota, period })
}

/// Summed over the CPUs. The kernel adds a stretch when it ends.
pub fn throttled_time(folder: &Path) -> Option<Nanos> {
    fs::read_to_string(folder.join("cpu.stat")).ok()?.lines().find_map(|line| {
        match line.split_once(' ')? {
            ("throttled_time", nanos) => nanos.parse().ok().map(Nanos),
            ("throttled_usec", micros) => micros.parse::<u64>().ok()?.checked_mul(1000).map(Nanos),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_sees_its_own_quota_at_the_top_of_the_mount() {
        let folder = tempfile::tempdir().unwrap();
        let table = format!(
            "1 0 0:1 / /cpuset rw - cgroup cgroup rw,cpuset\n2 0 0:2 /pod {} rw shared:1 - cgroup2 none rw\n",
            folder.path().display()
        );
        let mount = CgroupMount::in_table(&table, "cpu").unwrap();
        let quota = |cgroup, limit| {
            fs::write(folder.path().join("cpu.max"), limit).unwrap();
            quota_of(&mount, Path::new(cgroup)).map(|found| (found.quota.0, found.period.0))
        };
        assert_eq!(quota("/pod", "20 100\n"), Some((20_000, 100_000)));
        assert_eq!(
            [quota("/pod", "max 100\n"), quota("/", "20 100\n"), quota("/pod/..", "20 100\n")],
            [None; 3]
        );
    }
}
