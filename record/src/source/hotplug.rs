//! Notices CPUs that come online. The kernel drops a CPU's perf events when it goes offline, and
//! does not bring them back.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use offtrace_format::{Cpu, Nanos};
use rustc_hash::FxHashMap;

use crate::base::host::{clock, cpus};

pub struct Hotplug {
    /// It counts the host's device events, so nothing else is read while it stays the same.
    event_count: Option<(File, [u8; 24])>,
    /// For each CPU that is online, the inode of a folder that is made anew whenever it comes up.
    online: FxHashMap<Cpu, u64>,
    checked_at: Nanos,
}

impl Hotplug {
    /// `traced` are the CPUs that get events at the start.
    pub fn new(traced: &[Cpu]) -> Self {
        let event_count = File::open("/sys/kernel/uevent_seqnum").ok().map(|file| (file, [0; 24]));
        let online = traced.iter().map(|&cpu| (cpu, incarnation(cpu))).collect();
        Self { event_count, online, checked_at: clock::now() }
    }

    /// The CPUs that have come online, and the last time at which they had not.
    pub fn check(&mut self, now: Nanos) -> (Vec<Cpu>, Nanos) {
        let since = std::mem::replace(&mut self.checked_at, now);
        if let Some((file, last)) = &mut self.event_count {
            let mut count = [0; 24];
            if file.read_at(&mut count, 0).is_ok() && std::mem::replace(last, count) == count {
                return (Vec::new(), since);
            }
        }
        let Ok(cpus) = cpus::online() else { return (Vec::new(), since) };
        let online: FxHashMap<Cpu, u64> = cpus.iter().map(|&cpu| (cpu, incarnation(cpu))).collect();
        let new = cpus.into_iter().filter(|cpu| self.online.get(cpu) != online.get(cpu)).collect();
        self.online = online;
        (new, since)
    }
}

fn incarnation(cpu: Cpu) -> u64 {
    fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology"))
        .map_or(0, |found| found.ino())
}
