//! Empties all rings of a live capture into batches.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use offtrace_format::{Cpu, Nanos, Ring};

use super::collector::Collector;
use super::ebpf::EventRings;
use super::hotplug::Hotplug;
use super::perf::{Attached, PerfRings};
use super::rate_limit::HostShare;
use crate::base::host::clock;
use crate::base::raw::{Batch, Raw};

/// Events that have been opened, and are to be kept until the recording ends.
pub struct Handover {
    pub events: Vec<Attached>,
    /// They are all that this CPU, which has come online, needs.
    pub restored_cpu: Option<Cpu>,
}

/// What one reading of the rings has found.
pub struct Reading<'a> {
    /// In order only within each ring.
    pub records: &'a [Raw],
    /// A process has started, or a ring fills fast.
    pub is_hurried: bool,
    /// The perf capture samples its stacks, and so misses rare sites.
    pub has_sparse_stacks: bool,
}

pub struct SourceReader {
    pub(super) perf: PerfRings,
    pub(super) ebpf: Option<EventRings>,
    /// Absent where the rate of stacks is not limited.
    pub(super) share: Option<HostShare>,
    pub(super) collector: Collector,
    pub(super) handovers: Receiver<Handover>,
    pub(super) hotplug: Hotplug,
    /// The CPUs that lack their events, and from when that has not been reported.
    pub(super) untraced: Vec<(Cpu, Nanos)>,
}

impl SourceReader {
    /// Returns early when `alarm` can be read, and with `wants_samples` at a sample of a running
    /// thread. Returns whether a ring is filling.
    pub fn wait(&self, timeout: Duration, alarm: BorrowedFd, wants_samples: bool) -> bool {
        self.perf.wait(timeout, alarm, wants_samples)
    }

    pub fn read(&mut self, now: Nanos) -> Reading<'_> {
        let Self { perf, ebpf, share, collector, .. } = self;
        collector.begin_round();
        let earlier = collector.batch.records.len();
        let perf_switches = perf.drain(now, collector);
        let (switches, is_filling) =
            ebpf.as_mut().map(|rings| rings.drain(collector)).unwrap_or_default();
        if let Some(share) = share {
            let rate = share.update(perf_switches + switches, now);
            perf.limit_stacks(rate);
            ebpf.iter().for_each(|rings| rings.set_busy_rate(rate));
        }
        self.adopt_events();
        Reading {
            records: &self.collector.batch.records[earlier..],
            is_hurried: is_filling || !self.collector.batch.mappings.is_empty(),
            has_sparse_stacks: self.perf.is_sparse(),
        }
    }

    /// All that was read, unless the output is stalled. With `end`, the recording ends there.
    pub fn take_batch(&mut self, now: Nanos, end: Option<Nanos>) -> Option<Batch> {
        let (new_cpus, since) = self.hotplug.check(now);
        self.untraced.extend(new_cpus.iter().map(|&cpu| (cpu, since)));
        self.collector.batch.new_cpus.extend(new_cpus);
        self.report_untraced(now);
        match end {
            Some(end) => self.perf.report_final_losses(end, &mut self.collector),
            None if self.collector.is_held_back() => return None,
            None => {}
        }
        let batch = self.collector.take_batch();
        Some(Batch { complete_until: end.or(Some(now)), is_last: end.is_some(), ..batch })
    }

    fn adopt_events(&mut self) {
        while let Ok(Handover { events, restored_cpu }) = self.handovers.try_recv() {
            if let Some(restored) = restored_cpu {
                self.report_untraced(clock::now());
                self.untraced.retain(|&(cpu, _)| cpu != restored);
            }
            self.perf.adopt(events, restored_cpu);
        }
    }

    /// The programs see the switches of every CPU, so with them only forks and stacks are missing.
    fn report_untraced(&mut self, now: Nanos) {
        let ring = if self.ebpf.is_some() { Ring::Stacks } else { Ring::Timeline };
        for (cpu, since) in &mut self.untraced {
            let stretch = std::mem::replace(since, now)..now;
            self.collector.lose_tasks(*cpu, stretch.clone());
            self.collector.lose(*cpu, ring, stretch, 0);
        }
    }
}
