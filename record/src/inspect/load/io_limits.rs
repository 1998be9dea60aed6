//! The cgroups' limits on I/O, and how much of each is used, in either version.

use std::fs;
use std::path::{Path, PathBuf};

use offtrace_format::{IoLimit, Pid};
use rustc_hash::FxHashMap;

use super::cgroups::{Limited, LimitedCgroups};
use super::counters::Growth;
use crate::inspect::devices::disk_of_number;

/// What the two versions call one kind of limit, and its use.
struct Measure {
    is_for_writes: bool,
    is_in_bytes: bool,
    limit_key: &'static str,
    use_key: &'static str,
    limit_file: &'static str,
}

#[rustfmt::skip]
static MEASURES: [Measure; 4] = [
    Measure { is_for_writes: false, is_in_bytes: true, limit_key: "rbps=", use_key: "rbytes=", limit_file: "blkio.throttle.read_bps_device" },
    Measure { is_for_writes: true, is_in_bytes: true, limit_key: "wbps=", use_key: "wbytes=", limit_file: "blkio.throttle.write_bps_device" },
    Measure { is_for_writes: false, is_in_bytes: false, limit_key: "riops=", use_key: "rios=", limit_file: "blkio.throttle.read_iops_device" },
    Measure { is_for_writes: true, is_in_bytes: false, limit_key: "wiops=", use_key: "wios=", limit_file: "blkio.throttle.write_iops_device" },
];

struct Limit {
    /// `MAJOR:MINOR`.
    device: String,
    measure: &'static Measure,
    per_second: u64,
}

pub struct IoLimits {
    cgroups: LimitedCgroups<Vec<Limit>>,
    growth: Growth<(PathBuf, String, &'static str), 1>,
}

impl Default for IoLimits {
    fn default() -> Self {
        Self { cgroups: LimitedCgroups::new("blkio", limits), growth: Growth::default() }
    }
}

impl IoLimits {
    pub fn read(&mut self, processes: &[Pid]) -> Vec<(Pid, IoLimit)> {
        self.growth.begin_round();
        let (mut readings, mut found) = (FxHashMap::<PathBuf, Vec<IoLimit>>::default(), Vec::new());
        for &pid in processes {
            for Limited { folder, name, limit } in
                self.cgroups.of(pid).iter().flat_map(|all| all.iter())
            {
                let read = |limit: &Limit| {
                    let &Measure { is_for_writes, is_in_bytes, limit_key, .. } = limit.measure;
                    let (since, [used]) = self.growth.of(
                        (folder.clone(), limit.device.clone(), limit_key),
                        [used(folder, limit)?],
                    )?;
                    let (cgroup, device, per_second) =
                        (name.clone(), disk_of_number(&limit.device)?, limit.per_second);
                    (used > 0).then_some(IoLimit {
                        since,
                        cgroup,
                        device,
                        is_for_writes,
                        is_in_bytes,
                        per_second,
                        used,
                    })
                };
                let own = readings
                    .entry(folder.clone())
                    .or_insert_with(|| limit.iter().filter_map(read).collect());
                found.extend(own.iter().map(|reading| (pid, reading.clone())));
            }
        }
        found
    }
}

/// Each line's device, with the number that follows `key` there.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
    text.lines().filter_map(move |line| {
        let (device, rest) = line.split_once(' ')?;
        Some((device, rest.split_once(key)?.1.split_whitespace().next()?.parse().ok()?))
    })
}

fn limits(folder: &Path) -> Option<Vec<Limit>> {
    let (unified, mut all) = (fs::read_to_string(folder.join("io.max")).ok(), Vec::new());
    for measure in &MEASURES {
        let (text, key) = match &unified {
            Some(text) => (text.clone(), measure.limit_key),
            None => (fs::read_to_string(folder.join(measure.limit_file)).ok()?, ""),
        };
        all.extend(values(&text, key).map(|(device, per_second)| Limit {
            device: device.into(),
            measure,
            per_second,
        }));
    }
    (!all.is_empty()).then_some(all)
}

fn used(folder: &Path, Limit { device, measure, .. }: &Limit) -> Option<u64> {
    let file = if measure.is_in_bytes {
        "blkio.throttle.io_service_bytes"
    } else {
        "blkio.throttle.io_serviced"
    };
    let (text, key) = match fs::read_to_string(folder.join("io.stat")) {
        Ok(text) => (text, measure.use_key),
        Err(_) => (
            fs::read_to_string(folder.join(file)).ok()?,
            if measure.is_for_writes { "Write" } else { "Read" },
        ),
    };
    Some(values(&text, key).find(|(own, _)| own == device).map_or(0, |(_, used)| used))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_has_all_limits_and_all_uses_on_one_line_for_each_device() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("io.max"), "8:0 rbps=max wbps=max riops=max wiops=20\n")
            .unwrap();
        fs::write(
            folder.path().join("io.stat"),
            "8:16 rios=1 wios=2\n8:0 rbytes=9 rios=3 wios=44 dios=5\n",
        )
        .unwrap();
        let [limit] = &limits(folder.path()).unwrap()[..] else { panic!() };
        assert_eq!(
            (limit.per_second, limit.measure.is_for_writes, used(folder.path(), limit)),
            (20, true, Some(44))
        );
    }
}
