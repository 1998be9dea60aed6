//! All perf rings and their events, as the draining thread holds them.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use offtrace_format::{Cpu, Nanos};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::attach::Attached;
use super::parse::{Parser, RingKind};
use super::reader::{RingReader, Round};
use super::rings::MappedRing;
use super::sampling::{StackSampling, Traffic};
use crate::base::raw::Body;
use crate::source::collector::Collector;
use crate::source::verdicts::Verdicts;

struct CpuRings {
    readers: Vec<RingReader>,
    sampling: Option<StackSampling>,
}

pub struct PerfRings {
    cpus: Vec<CpuRings>,
    events: Vec<Attached>,
    parser: Parser,
    verdicts: Verdicts,
}

impl PerfRings {
    /// The rings of one CPU follow each other.
    pub fn new(rings: Vec<MappedRing>, parser: Parser, verdicts: Verdicts) -> Self {
        let mut cpus: Vec<CpuRings> = Vec::new();
        for ring in rings {
            match cpus.last_mut().filter(|last| last.readers[0].ring.cpu == ring.cpu) {
                Some(last) => last.readers.push(RingReader::new(ring)),
                None => {
                    cpus.push(CpuRings { readers: vec![RingReader::new(ring)], sampling: None })
                }
            }
        }
        Self { cpus, events: Vec::new(), parser, verdicts }
    }

    /// Above `max_rate` switches a second, a CPU's stacks are sampled.
    pub fn limit_rate(&mut self, max_rate: u32) {
        for cpu in &mut self.cpus {
            cpu.sampling = Some(StackSampling::new(cpu.readers[0].ring.cpu, max_rate));
        }
    }

    pub fn limit_stacks(&mut self, per_second: u32) {
        let samplings = self.cpus.iter_mut().flat_map(|cpu| &mut cpu.sampling);
        samplings.for_each(|sampling| sampling.limit_stacks(per_second));
    }

    /// New events take the place of those of a cgroup's predecessor, or of a CPU that was offline.
    pub fn adopt(&mut self, events: Vec<Attached>, restored_cpu: Option<Cpu>) {
        if let Some(cpu) = restored_cpu {
            self.events.retain(|old| old.cpu != cpu || old.is_of_task);
        } else if events.iter().any(|new| new.is_of_cgroup) {
            self.events.retain(|old| !old.is_of_cgroup);
        }
        self.samplings().for_each(|sampling| sampling.apply(&events));
        self.events.extend(events);
    }

    /// Returns whether a ring that is filling ended the wait.
    pub fn wait(&self, timeout: Duration, alarm: BorrowedFd, wants_samples: bool) -> bool {
        let rings = self.cpus.iter().flat_map(|cpu| &cpu.readers).map(|reader| &reader.ring);
        let rings = rings.filter(|ring| wants_samples || !ring.tells_of_each);
        let descriptors = rings.clone().map(|ring| PollFd::new(&ring.descriptor, PollFlags::IN));
        let mut descriptors =
            Vec::from_iter(descriptors.chain([PollFd::new(&alarm, PollFlags::IN)]));
        // A signal only makes the next round come early.
        let _ = poll(&mut descriptors, Timespec::try_from(timeout).ok().as_ref());
        rings
            .zip(&descriptors)
            .any(|(ring, polled)| !ring.tells_of_each && !polled.revents().is_empty())
    }

    /// Reads the records up to `now`, and returns how many switches they told of.
    pub fn drain(&mut self, now: Nanos, collector: &mut Collector) -> u32 {
        let before = collector.batch.records.len();
        // A fork reopens the verdict on its id, so it must be read before that id's switches.
        self.drain_where(|kind| kind == RingKind::Tasks, now, collector);
        let mut new_records = collector.batch.records[before..].iter();
        if new_records.any(|raw| matches!(raw.body, Body::TasksLost { .. })) {
            self.verdicts.forget_outsiders();
        }
        self.drain_where(|kind| kind != RingKind::Tasks, now, collector)
    }

    pub fn report_final_losses(&self, end: Nanos, collector: &mut Collector) {
        let readers = self.cpus.iter().flat_map(|cpu| &cpu.readers);
        readers.for_each(|reader| reader.report_final_loss(&self.events, end, collector));
    }

    fn drain_where(
        &mut self,
        is_due: fn(RingKind) -> bool,
        now: Nanos,
        collector: &mut Collector,
    ) -> u32 {
        let mut switches = 0;
        for CpuRings { readers, sampling } in &mut self.cpus {
            let mut traffic = Traffic::default();
            let mut round = Round {
                until: now,
                parser: &self.parser,
                verdicts: &self.verdicts,
                sampling: sampling.as_ref(),
                traffic: &mut traffic,
                collector,
            };
            let due = readers.iter_mut().filter(|reader| is_due(reader.ring.kind));
            due.for_each(|reader| reader.drain(&mut round));
            if let Some(sampling) = sampling.as_mut().filter(|_| is_due(RingKind::Timeline)) {
                sampling.update(traffic, now, &self.events, &mut collector.batch.anomalies);
            }
            switches += traffic.switches;
        }
        switches
    }

    fn samplings(&self) -> impl Iterator<Item = &StackSampling> {
        self.cpus.iter().flat_map(|cpu| &cpu.sampling)
    }

    pub fn is_sparse(&self) -> bool {
        self.samplings().any(StackSampling::is_sparse)
    }
}
