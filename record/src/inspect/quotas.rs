//! Finds the CPU quotas that a thread is under, in either version of cgroups.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use offtrace_format::{Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::cgroup_mount::CgroupMount;
use crate::base::host::{clock, path_text, proc};
use crate::base::raw::{Body, Quota, Quotas};

/// A cgroup is read once for all its threads, and trusted this long.
const LIFE: Nanos = Nanos::from_millis(250);

pub struct QuotaReader {
    mounts: Vec<CgroupMount>,
    /// By the thread's own cgroup.
    known: FxHashMap<Text, Quotas>,
    known_until: Nanos,
}

impl QuotaReader {
    pub fn new() -> Self {
        let mounts = CgroupMount::reachable("cpu");
        Self { mounts, known: FxHashMap::default(), known_until: Nanos::ZERO }
    }

    pub fn read(&mut self, pid: Pid, tid: Tid) -> Option<Body> {
        let now = clock::now();
        if now >= self.known_until {
            (self.known, self.known_until) = (FxHashMap::default(), now + LIFE);
        }
        let cgroup = proc::cgroup_for(tid, b"cpu")?;
        let mut quotas = self
            .known
            .entry(cgroup)
            .or_insert_with_key(|cgroup| {
                let cgroup = Path::new(OsStr::from_bytes(cgroup.as_bytes()));
                let seen = self.mounts.iter().find_map(|mount| through(mount, cgroup, tid));
                let seen =
                    seen.or_else(|| through(&CgroupMount::of_process(pid, "cpu")?, cgroup, tid));
                seen.unwrap_or(Quotas { seen: Vec::new(), may_have_more: true })
            })
            .clone();
        quotas.seen.retain_mut(|(quota, throttled)| {
            throttled_time(&quota.folder).map(|time| *throttled = time).is_some()
        });
        Some(Body::Quotas(quotas.into()))
    }
}

fn through(mount: &CgroupMount, cgroup: &Path, member: Tid) -> Option<Quotas> {
    let folder = mount.folder_of(cgroup, member)?;
    let ancestors = folder.ancestors().take_while(|folder| folder.starts_with(&mount.folder));
    let seen = ancestors.filter_map(|folder| Some((quota_of(mount, folder)?, Nanos::ZERO)));
    Some(Quotas { seen: seen.collect(), may_have_more: !mount.shows_all() })
}

fn quota_of(mount: &CgroupMount, folder: &Path) -> Option<Quota> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    // No limit is `max` or -1.
    let micros = |text: &str| Some(Nanos(text.trim().parse::<u64>().ok()?.checked_mul(1000)?));
    let (quota, period) = match read("cpu.max") {
        Some(both) => {
            both.split_once(' ').and_then(|(quota, period)| micros(quota).zip(micros(period)))?
        }
        None => (micros(&read("cpu.cfs_quota_us")?)?, micros(&read("cpu.cfs_period_us")?)?),
    };
    let (cgroup_id, cgroup) = (fs::metadata(folder).ok()?.ino(), path_text(&mount.name_of(folder)));
    Some(Quota { cgroup_id, cgroup, folder: folder.into(), quota, period })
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
