//! Finds the process that keeps a disk busy, recorded or not.

use std::cmp::Reverse;
use std::fs;

use offtrace_format::{DiskLoad, DiskUser, Nanos, Pid, Text};
use rustc_hash::FxHashMap;

use super::counters::{Growth, sum};
use crate::base::host::proc::Identity;
use crate::base::host::{clock, proc};
use crate::inspect::devices::Devices;

/// The processes with the most I/O on any disk are searched for a file on this one.
const MAX_SUSPECTS: usize = 4;
const MAX_DESCRIPTORS: usize = 256;
const MAX_NEW_PROCESSES: usize = 64;
/// A reading can fall between two children of a loop. The last one stands for them for this long.
const MAX_CHILD_AGE: Nanos = Nanos::from_millis(2000);

#[derive(Default)]
pub struct DiskUsers {
    growth: Growth<Pid, 1>,
    devices: Devices,
    /// By parent and disk: when a child was last seen with a file there, and its name.
    last_children: FxHashMap<(Pid, Text), (Nanos, Text)>,
}

impl DiskUsers {
    /// All processes are read only while a disk has a queue.
    pub fn name(&mut self, loads: &mut [DiskLoad]) {
        self.growth.begin_round();
        let now = clock::now();
        self.last_children.retain(|_, (seen_at, _)| now - *seen_at <= MAX_CHILD_AGE);
        let mut crowded =
            Vec::from_iter(loads.iter_mut().filter(|load| load.request_time > now - load.since));
        if crowded.is_empty() {
            return;
        }
        let moved = |pid| {
            let text = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
            let (_, [bytes]) = self
                .growth
                .of(pid, [sum(&text, |name| matches!(name, "read_bytes:" | "write_bytes:"))])?;
            (bytes > 0).then_some((Reverse(bytes), pid))
        };
        let mut users = Vec::from_iter(proc::processes().into_iter().filter_map(moved));
        users.sort_unstable();
        for load in &mut crowded {
            load.top_user = users.iter().take(MAX_SUSPECTS).find_map(|&(Reverse(bytes), pid)| {
                let child = match self.has_file_on(pid, &load.device) {
                    true => None,
                    false => Some(self.child_with_file_on(pid, &load.device)?),
                };
                Some(DiskUser { pid, comm: proc::comm(pid.leader())?, child, bytes })
            });
        }
    }

    /// A process's counts take in those of each child that it has waited for.
    fn child_with_file_on(&mut self, parent: Pid, device: &Text) -> Option<Text> {
        let later = proc::processes().into_iter().rev().take(MAX_NEW_PROCESSES);
        let mut children = later.filter_map(|pid| proc::identify(pid.leader()));
        let is_it =
            |child: &Identity| child.parent == Some(parent) && self.has_file_on(child.pid, device);
        let key = (parent, device.clone());
        if let Some(child) = children.find(is_it) {
            self.last_children.insert(key.clone(), (clock::now(), child.comm));
        }
        self.last_children.get(&key).map(|(_, comm)| comm.clone())
    }

    /// Its standard streams may lead to a log, so they count only if it has no other file, as with `dd`.
    fn has_file_on(&mut self, pid: Pid, device: &Text) -> bool {
        let (tid, node) = (pid.leader(), [b"/dev/", device.as_bytes()].concat());
        let numbers = Vec::from_iter(proc::descriptors(pid).take(MAX_DESCRIPTORS));
        let files = numbers
            .iter()
            .filter_map(|&number| Some((number, proc::descriptor_target(tid, number)?)));
        let mut disks = Vec::new();
        for (number, path) in files.filter(|(_, target)| target.starts_with(b"/")) {
            let disk = if path == node {
                Some(device.clone())
            } else {
                self.devices.of_descriptor(tid, number)
            };
            disks.extend(disk.map(|disk| (number, disk)));
        }
        let has_own_files = disks.iter().any(|&(number, _)| number > 2);
        disks.iter().any(|(number, disk)| disk == device && (*number > 2 || !has_own_files))
    }
}
