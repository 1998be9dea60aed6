//! Counts for each CPU, and reads the counts at every switch.
//!
//! What was counted between two readings belongs to the thread that ran. Counters on the threads
//! themselves cannot be read one by one once they are inherited, and would miss short lives.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use offtrace_format::Cpu;
use perf_event_open::config::{self, Proc, SampleOn, sibling};
use perf_event_open::count::Counter as PerfEvent;
use perf_event_open::count::group::CounterGroup;
use perf_event_open::event::hw::Hardware;
use perf_event_open::event::sw::Software;

use super::events::{EventFactory, Reach};
use super::rings::{Lane, Rings};
use crate::raw::MAX_GROUP_COUNTERS;
use crate::{Counter, Notice};

/// A thread that keeps its CPU is read this often.
const CLOCK_PERIOD_NS: u64 = 10_000_000;

/// Counters that are scheduled together.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    /// Always running, so its readings also tell how long each thread ran.
    pub software: Vec<Counter>,
    /// It may have to take turns with other users of the hardware.
    pub hardware: Vec<Counter>,
}

impl Groups {
    /// Leaves out, with a notice, the counters that this host lacks.
    pub fn of(wanted: &[Counter], notices: &mut Vec<Notice>) -> Self {
        let mut groups = Self::default();
        for &counter in wanted {
            let group = match source(counter) {
                Source::Software(_) => &mut groups.software,
                Source::Hardware(_) => &mut groups.hardware,
            };
            match try_out(counter) {
                Ok(()) if group.contains(&counter) || group.len() == MAX_GROUP_COUNTERS => {}
                Ok(()) => group.push(counter),
                Err(cause) => notices.push(Notice::NoCounter(counter, cause.to_string())),
            }
        }
        groups
    }

    pub fn is_any(&self) -> bool {
        !self.software.is_empty() || !self.hardware.is_empty()
    }

    pub fn lanes(&self) -> Vec<Lane> {
        match (self.software.is_empty(), self.hardware.is_empty()) {
            (true, true) => Vec::new(),
            (false, true) => vec![Lane::SoftwareCounts],
            (_, false) => vec![Lane::SoftwareCounts, Lane::HardwareCounts],
        }
    }

    /// They count until the descriptors are dropped.
    pub fn open(
        &self,
        factory: &EventFactory,
        rings: &Rings,
        cpus: &[Cpu],
    ) -> io::Result<Vec<File>> {
        let mut descriptors = Vec::new();
        for (lane, &cpu) in
            self.lanes().into_iter().flat_map(|lane| cpus.iter().map(move |cpu| (lane, cpu)))
        {
            let mut opts = factory.common(Reach::Itself);
            (opts.enable, opts.sample_on, opts.sample_format.stat) =
                (false, SampleOn::Count(1), true);
            opts.stat_format =
                config::StatFormat { time_running: true, siblings: true, ..Default::default() };
            let mut group = CounterGroup::from(PerfEvent::new(
                Software::CtxSwitch,
                (Proc::ALL, config::Cpu(cpu.0)),
                &opts,
            )?);

            let counting =
                sibling::Opts { enable: true, sample_on: SampleOn::Count(0), ..Default::default() };
            let clock = open_clock(group.leader(), cpu)?;
            for &counter in
                if lane == Lane::SoftwareCounts { &self.software } else { &self.hardware }
            {
                match source(counter) {
                    Source::Software(event) => group.add(event, &counting)?,
                    Source::Hardware(event) => group.add(event, &counting)?,
                };
            }
            rings.connect(group.leader().file(), cpu, lane)?;
            rings.connect(&clock, cpu, lane)?;
            group.enable()?;
            descriptors.push(clock);
            for event in group.siblings().iter().map(|event| &**event).chain([group.leader()]) {
                descriptors.push(event.file().try_clone()?);
            }
        }
        Ok(descriptors)
    }
}

/// A timer in the group that reads all of it. The crate lets only a leader do that.
fn open_clock(leader: &PerfEvent, cpu: Cpu) -> io::Result<File> {
    const TYPE_SOFTWARE: u64 = 1;
    const SAMPLE_TID_TIME_READ: u64 = 1 << 1 | 1 << 2 | 1 << 4;
    const FORMAT_RUNNING_GROUP: u64 = 1 << 1 | 1 << 3;
    const SAMPLE_ID_ALL_USE_CLOCKID: u64 = 1 << 18 | 1 << 25;
    const FLAG_FD_CLOEXEC: libc::c_ulong = 8;
    // The first 96 bytes of `perf_event_attr`. A config of 0 is the CPU clock.
    let mut attr = [0_u64; 12];
    attr[0] = TYPE_SOFTWARE | (size_of_val(&attr) as u64) << 32;
    attr[2..6].copy_from_slice(&[
        CLOCK_PERIOD_NS,
        SAMPLE_TID_TIME_READ,
        FORMAT_RUNNING_GROUP,
        SAMPLE_ID_ALL_USE_CLOCKID,
    ]);
    attr[11] = (libc::CLOCK_MONOTONIC as u64) << 32;
    let (attr, leader) = (attr.as_mut_ptr(), leader.file().as_raw_fd());
    // SAFETY: the kernel touches no more of `attr` than the size that is stated in it.
    match unsafe {
        libc::syscall(libc::SYS_perf_event_open, attr, -1, cpu.0, leader, FLAG_FD_CLOEXEC)
    } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor as RawFd) }),
    }
}

pub fn try_out(counter: Counter) -> io::Result<()> {
    let (own_thread, opts) = ((Proc::CURRENT, config::Cpu::ALL), config::Opts::default());
    match source(counter) {
        Source::Software(event) => PerfEvent::new(event, own_thread, opts).map(drop),
        Source::Hardware(event) => PerfEvent::new(event, own_thread, opts).map(drop),
    }
}

enum Source {
    Software(Software),
    Hardware(Hardware),
}

fn source(counter: Counter) -> Source {
    match counter {
        // On a CPU, the time between two readings is the running thread's own.
        Counter::TaskClock => Source::Software(Software::CpuClock),
        Counter::PageFaults => Source::Software(Software::PageFault),
        Counter::ContextSwitches => Source::Software(Software::CtxSwitch),
        Counter::CpuMigrations => Source::Software(Software::CpuMigration),
        Counter::Cycles => Source::Hardware(Hardware::CpuCycle),
        Counter::Instructions => Source::Hardware(Hardware::Instr),
        Counter::CacheMisses => Source::Hardware(Hardware::CacheMiss),
    }
}
