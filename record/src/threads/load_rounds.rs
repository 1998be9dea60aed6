//! Chooses when the kernel's counters for disks, memory and CPUs are read, and for which processes.

use offtrace_format::Nanos;

use super::output::Output;
use super::table::{Process, ThreadTable};
use crate::inspect::{LoadQuestion, Request};

const PAUSE: Nanos = Nanos::from_millis(500);
const PAUSE_UNDER_IO: Nanos = Nanos::from_millis(200);
/// A process counts as waiting for a disk for so long after it last began to.
const IO_MEMORY: Nanos = Nanos::from_millis(2000);
/// The most that one round covers. Those that wait for a disk come first.
const MAX_PROCESSES: usize = 64;

#[derive(Default)]
pub struct LoadRounds {
    last: Nanos,
    next: Nanos,
}

impl LoadRounds {
    pub fn tick<S>(&mut self, now: Nanos, table: &ThreadTable<S>, output: &mut Output) {
        if now < self.next {
            return;
        }
        let waits_for_disk = |process: &Process| {
            process
                .disk_wait_at
                .is_some_and(|time| now - time <= IO_MEMORY || process.freezer.last_run <= time)
        };
        let active = table
            .processes
            .iter()
            .filter(|(_, of)| of.freezer.last_run >= self.last || waits_for_disk(of));
        let mut processes =
            Vec::from_iter(active.map(|(&pid, process)| (pid, waits_for_disk(process))));
        processes.sort_by_key(|&(_, waits)| !waits);
        processes.truncate(MAX_PROCESSES);
        let has_io = processes.first().is_some_and(|&(_, waits)| waits);
        (self.last, self.next) = (now, now + if has_io { PAUSE_UNDER_IO } else { PAUSE });
        output.requests.push(Request::ReadLoad(LoadQuestion { processes }.into()));
    }
}
