//! Lays each wait for a disk or for memory beside the readings of the kernel's counters that cover it.

use std::collections::BTreeMap;

use offtrace_format::{DiskLoad, HostLoad, IoLimit, MemoryLimit, Nanos, Pid, Text};

use crate::base::ids::{ProcessIx, RecordingIx};
use crate::base::interval::Interval;
use crate::base::words::{per_second, share};
use crate::compute::causes::timelines::Timelines;
use crate::ingest::clues::Loads;
use crate::ingest::slice::WaitKind;
use crate::stacks::classify::reasons::ReasonIx;

/// No reading is longer, but for one that the recorder was late with.
const MAX_READING: Nanos = Nanos::from_millis(2000);
/// A limit that is used so fully holds I/O back. With an idle disk, the second share is enough.
const FULL_USE: f64 = 0.85;
const PARTIAL_USE: f64 = 0.4;
const IDLE_DISK: f64 = 0.25;

/// Why a disk was slow to answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskCause {
    Limit {
        cgroup: Text,
        device: Text,
        is_for_writes: bool,
        is_in_bytes: bool,
        per_second: u64,
    },
    /// This process, which may be the waiter's own, has made most of its load.
    User {
        device: Text,
        pid: Pid,
        comm: Text,
        child: Option<Text>,
    },
    /// It was at work, and no process stands out.
    Device(Text),
}

/// The readings that fell to one cause.
#[derive(Clone, Copy, Default)]
pub struct DiskSums {
    pub waited: Nanos,
    pub time: Nanos,
    pub requests: u64,
    pub bytes: u64,
    pub request_time: Nanos,
    /// What the limit counts, or the user's bytes.
    pub used: u64,
    last_end: Nanos,
}

#[derive(Clone, Default)]
pub struct MemorySums {
    pub time: Nanos,
    pub limit_bytes: u64,
    pub hits: u64,
    pub refaulted_bytes: u64,
}

#[derive(Default)]
pub struct ProcessWaits {
    /// For a disk, a page or memory.
    pub by_kind: BTreeMap<WaitKind, Nanos>,
    pub by_cause: BTreeMap<DiskCause, DiskSums>,
}

#[derive(Default)]
pub struct StorageWaits {
    pub processes: BTreeMap<ProcessIx, ProcessWaits>,
    /// By the process and the cgroup.
    pub memory_limits: BTreeMap<(RecordingIx, Pid, Text), MemorySums>,
    /// Each `since` is a sum of the times in which the host lacked memory.
    pub hosts: BTreeMap<RecordingIx, HostLoad>,
}

impl StorageWaits {
    pub fn of(timelines: &Timelines) -> Self {
        let (segment, catalog, mut all) =
            (timelines.segment, timelines.context.catalog, Self::default());
        let Loads { disks, host, io_limits, memory_limits, .. } = &segment.clues.loads;
        if disks.len() + host.len() + io_limits.len() + memory_limits.len() == 0 {
            return all;
        }
        let in_window = |since, end| Interval { start: since, end }.within(segment.window).length();
        for (end, (pid, MemoryLimit { since, cgroup, limit_bytes, hits, refaulted_bytes })) in
            memory_limits
        {
            let sums = MemorySums {
                time: in_window(*since, *end),
                limit_bytes: *limit_bytes,
                hits: *hits,
                refaulted_bytes: *refaulted_bytes,
            };
            all.add_memory((segment.recording, *pid, cgroup.clone()), sums);
        }
        host.iter().for_each(|(end, load)| {
            all.add_host(
                segment.recording,
                HostLoad { since: in_window(load.since, *end), ..load.clone() },
            )
        });
        let mut last_devices = BTreeMap::<ProcessIx, &Text>::new();
        for at in 0..timelines.len() {
            let is_for_storage = timelines.traits(at).is_some_and(|of| {
                matches!(of.reason, ReasonIx::DISK | ReasonIx::PAGE_FAULT | ReasonIx::MEMORY)
            });
            let wait = timelines.wait(at);
            let time = wait.blocked().within(timelines.bounds());
            if is_for_storage && !time.is_empty() {
                let process = catalog.threads[wait.thread].process;
                let own = all.processes.entry(process).or_default();
                *own.by_kind.entry(wait.kind()).or_default() += time.length();
                // A file that is soon closed again has no name, and is most likely beside the last.
                let device = catalog.device(segment.recording, segment.object(wait, catalog));
                last_devices.extend(device.map(|device| (process, device)));
                let device = last_devices.get(&process).copied().filter(|_| wait.object.is_some());
                own.add(&segment.clues.loads, time, catalog.processes[process].pid, device);
            }
        }
        all
    }

    fn add_memory(&mut self, key: (RecordingIx, Pid, Text), more: MemorySums) {
        if more.time > Nanos::ZERO {
            let sums = self.memory_limits.entry(key).or_default();
            let (hits, refaulted_bytes) = (
                sums.hits.saturating_add(more.hits),
                sums.refaulted_bytes.saturating_add(more.refaulted_bytes),
            );
            *sums = MemorySums { time: sums.time + more.time, hits, refaulted_bytes, ..more };
        }
    }

    fn add_host(&mut self, recording: RecordingIx, more: HostLoad) {
        if more.since > Nanos::ZERO
            && more.scanned_bytes | more.swapped_in_bytes | more.compactions != 0
        {
            let sums = self.hosts.entry(recording).or_default();
            sums.since += more.since;
            sums.scanned_bytes = sums.scanned_bytes.saturating_add(more.scanned_bytes);
            sums.refaulted_bytes = sums.refaulted_bytes.saturating_add(more.refaulted_bytes);
            sums.swapped_in_bytes = sums.swapped_in_bytes.saturating_add(more.swapped_in_bytes);
            sums.compactions = sums.compactions.saturating_add(more.compactions);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.memory_limits.into_iter().for_each(|(key, more)| self.add_memory(key, more));
        other.hosts.into_iter().for_each(|(recording, more)| self.add_host(recording, more));
        for (process, waits) in other.processes {
            let own = self.processes.entry(process).or_default();
            waits
                .by_kind
                .into_iter()
                .for_each(|(kind, time)| *own.by_kind.entry(kind).or_default() += time);
            waits
                .by_cause
                .into_iter()
                .for_each(|(cause, more)| own.by_cause.entry(cause).or_default().add(more));
        }
    }
}

impl DiskSums {
    fn add(&mut self, more: Self) {
        self.waited += more.waited;
        self.time += more.time;
        self.request_time += more.request_time;
        self.requests = self.requests.saturating_add(more.requests);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.used = self.used.saturating_add(more.used);
    }
}

/// Those that may overlap this time.
fn near<T>(readings: &[(Nanos, T)], time: Interval) -> impl Iterator<Item = &(Nanos, T)> {
    readings[readings.partition_point(|(end, _)| *end <= time.start)..]
        .iter()
        .take_while(move |(end, _)| *end <= time.end + MAX_READING)
}

impl ProcessWaits {
    /// The waits come in time order.
    fn add(&mut self, loads: &Loads, wait: Interval, pid: Pid, device: Option<&Text>) {
        let load_of = |device: &Text, end: Nanos| {
            near(&loads.disks, wait)
                .find(|(own, load)| *own == end && load.device == *device)
                .map(|(_, load)| load)
        };
        let mut limited_at = Vec::new();
        for (end, (_, limit)) in near(&loads.io_limits, wait)
            .filter(|(_, (own, limit))| *own == pid && device.is_none_or(|it| *it == limit.device))
        {
            let time = Interval { start: limit.since, end: *end };
            if !limited_at.contains(end)
                && is_held_by(limit, time.length(), load_of(&limit.device, *end))
            {
                limited_at.push(*end);
                let IoLimit {
                    cgroup, device, is_for_writes, is_in_bytes, per_second, used, ..
                } = limit.clone();
                self.book(
                    DiskCause::Limit { cgroup, device, is_for_writes, is_in_bytes, per_second },
                    wait,
                    time,
                    DiskSums { used, ..DiskSums::default() },
                );
            }
        }
        for (end, load) in near(&loads.disks, wait)
            .filter(|(end, load)| Some(&load.device) == device && !limited_at.contains(end))
        {
            let (&DiskLoad { requests, bytes, request_time, .. }, device) =
                (load, load.device.clone());
            // One that moves far more than this disk did is busy with another.
            let user = load
                .top_user
                .as_ref()
                .filter(|user| user.bytes >= bytes / 2 && user.bytes / 4 <= bytes);
            let sums = DiskSums {
                requests,
                bytes,
                request_time,
                used: user.map_or(0, |user| user.bytes),
                ..DiskSums::default()
            };
            let cause = match user {
                Some(user) => DiskCause::User {
                    device,
                    pid: user.pid,
                    comm: user.comm.clone(),
                    child: user.child.clone(),
                },
                None => DiskCause::Device(device),
            };
            self.book(cause, wait, Interval { start: load.since, end: *end }, sums);
        }
    }

    /// A reading counts once, however many waits fall into it.
    fn book(&mut self, cause: DiskCause, wait: Interval, reading: Interval, figures: DiskSums) {
        let waited = wait.within(reading).length();
        if waited > Nanos::ZERO {
            let sums = self.by_cause.entry(cause).or_default();
            sums.waited += waited;
            if sums.last_end < reading.end {
                sums.add(DiskSums { time: reading.length(), ..figures });
                sums.last_end = reading.end;
            }
        }
    }
}

fn is_held_by(limit: &IoLimit, time: Nanos, disk: Option<&DiskLoad>) -> bool {
    let used = per_second(limit.used, time) as f64 / limit.per_second.max(1) as f64;
    used >= FULL_USE
        || used >= PARTIAL_USE && disk.is_none_or(|load| share(load.busy, time) <= IDLE_DISK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_is_half_used_holds_io_back_only_if_the_disk_is_idle() {
        let second = Nanos::from_millis(1000);
        let is_held = |used, busy_ms| {
            let (since, device, cgroup) = Default::default();
            let limit = IoLimit {
                since,
                cgroup,
                device,
                is_for_writes: true,
                is_in_bytes: false,
                per_second: 100,
                used,
            };
            let (device, busy) = (Text::default(), Nanos::from_millis(busy_ms));
            is_held_by(
                &limit,
                second,
                Some(&DiskLoad {
                    since,
                    device,
                    requests: used,
                    bytes: 0,
                    request_time: busy,
                    busy,
                    top_user: None,
                }),
            )
        };
        assert_eq!(
            [is_held(95, 900), is_held(50, 10), is_held(50, 900), is_held(10, 10)],
            [true, true, false, false]
        );
    }
}
