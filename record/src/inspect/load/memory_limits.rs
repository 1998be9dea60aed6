//! The cgroups that run into their limits on memory, in either version.

use std::fs;
use std::path::{Path, PathBuf};

use offtrace_format::{MemoryLimit, Pid};
use rustc_hash::FxHashMap;

use super::cgroups::{Limited, LimitedCgroups};
use super::counters::{Growth, page_bytes, sum};

/// Version 1 writes no limit as the largest number.
const NO_LIMIT_BYTES: u64 = 1 << 62;

pub struct MemoryLimits {
    cgroups: LimitedCgroups<u64>,
    growth: Growth<PathBuf, 2>,
}

impl Default for MemoryLimits {
    fn default() -> Self {
        Self { cgroups: LimitedCgroups::new("memory", limit_bytes), growth: Growth::default() }
    }
}

impl MemoryLimits {
    pub fn read(&mut self, processes: impl Iterator<Item = Pid>) -> Vec<(Pid, MemoryLimit)> {
        self.growth.begin_round();
        let (mut readings, mut found) =
            (FxHashMap::<PathBuf, Option<MemoryLimit>>::default(), Vec::new());
        for pid in processes {
            for Limited { folder, name, limit } in
                self.cgroups.of(pid).iter().flat_map(|all| all.iter())
            {
                let reading = readings.entry(folder.clone()).or_insert_with(|| {
                    let (since, [hits, refaults]) =
                        self.growth.of(folder.clone(), counters(folder)?)?;
                    let (cgroup, refaulted_bytes) = (name.clone(), refaults * page_bytes());
                    (hits > 0).then_some(MemoryLimit {
                        since,
                        cgroup,
                        limit_bytes: *limit,
                        hits,
                        refaulted_bytes,
                    })
                });
                found.extend(reading.clone().map(|reading| (pid, reading)));
            }
        }
        found
    }
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(folder.join(name)).ok()?.trim().parse().ok()
}

fn limit_bytes(folder: &Path) -> Option<u64> {
    let limits =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| number(folder, name));
    limits.into_iter().flatten().min().filter(|&bytes| bytes < NO_LIMIT_BYTES)
}

/// Its own hits, and the refaults of all that is in it. Those are dear to read, and need hits to matter.
fn counters(folder: &Path) -> Option<[u64; 2]> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let (hits, prefix) = match number(folder, "memory.failcnt") {
        Some(hits) => (hits, "total_workingset_refault"),
        None => (
            sum(&read("memory.events.local")?, |name| matches!(name, "high" | "max")),
            "workingset_refault",
        ),
    };
    Some([
        hits,
        if hits > 0 { sum(&read("memory.stat")?, |name| name.starts_with(prefix)) } else { 0 },
    ])
}
