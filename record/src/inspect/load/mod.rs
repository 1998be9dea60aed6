//! Reads the kernel's counters for disks, memory and CPUs, and reports those that show a lack.

mod cgroups;
mod counters;
mod disk_users;
mod disks;
mod host;
mod io_limits;
mod memory_limits;

use std::time::Duration;

use offtrace_format::{EventKind, Pid};

use super::request::LoadQuestion;
use super::searcher::Search;
use crate::base::host::clock;
use crate::base::raw::{Batch, Body, Raw, Stamp};

#[derive(Default)]
pub struct LoadReader {
    host: host::HostCounters,
    disks: disks::Disks,
    io_limits: io_limits::IoLimits,
    memory_limits: memory_limits::MemoryLimits,
}

impl Search for LoadReader {
    type Question = LoadQuestion;
    const THREAD_NAME: &str = "record-load";
    const MAX_QUEUED: usize = 1;
    const MAX_ROUND: usize = 2;
    const BURST: Duration = Duration::from_millis(200);

    fn answer(&mut self, round: &[LoadQuestion]) -> Batch {
        let all = Vec::from_iter(round.iter().flat_map(|question| &question.processes));
        let waiting = Vec::from_iter(all.iter().filter(|(_, waits)| *waits).map(|(pid, _)| *pid));
        let of_host = |kind| (Pid(0), kind);
        let mut found =
            Vec::from_iter(self.host.read().map(|load| of_host(EventKind::HostLoad(load.into()))));
        let memory = self.memory_limits.read(all.iter().map(|(pid, _)| *pid));
        found.extend(
            memory.into_iter().map(|(pid, limit)| (pid, EventKind::MemoryLimit(limit.into()))),
        );
        let io = self.io_limits.read(&waiting);
        found.extend(io.into_iter().map(|(pid, limit)| (pid, EventKind::IoLimit(limit.into()))));
        let disks = self.disks.read(!waiting.is_empty());
        found.extend(disks.into_iter().map(|load| of_host(EventKind::DiskLoad(load.into()))));
        let time = clock::now();
        let record = |(pid, kind): (Pid, EventKind)| Raw {
            stamp: Stamp { time, pid, tid: pid.leader(), ..Stamp::default() },
            body: Body::Load(kind.into()),
        };
        Batch { records: found.into_iter().map(record).collect(), ..Batch::default() }
    }
}
