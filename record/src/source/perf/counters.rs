//! Counts for each CPU, and reads the counts at every switch.
//!
//! What was counted between two readings belongs to the thread that ran. Counters on the threads
//! themselves cannot be read one by one once they are inherited, and would miss short lives.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use offtrace_format::Cpu;
use perf_event_open::config::{self, Proc, SampleOn, sibling};
use perf_event_open::count::Counter as PerfEvent;
use perf_event_open::count::group::CounterGroup;
use perf_event_open::event::hw::Hardware;
use perf_event_open::event::sw::Software;
use perf_event_open_sys::bindings as abi;

use super::events::{EventFactory, Reach};
use super::parse::RingKind;
use super::rings::Rings;
use crate::base::raw::{CounterGroups, MAX_GROUP_COUNTERS};
use crate::{Counter, Notice};

/// A thread that keeps its CPU is read this often.
const CLOCK_PERIOD_NS: u64 = 10_000_000;

/// Leaves out, with a notice, the counters that this host lacks.
pub fn available(wanted: &[Counter], notices: &mut Vec<Notice>) -> CounterGroups {
    let mut groups = CounterGroups::default();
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

pub fn ring_kinds(groups: &CounterGroups) -> impl Iterator<Item = RingKind> {
    let hardware = (!groups.hardware.is_empty()).then_some(RingKind::HardwareCounts);
    groups.is_any().then_some(RingKind::SoftwareCounts).into_iter().chain(hardware)
}

/// They count until the descriptors are dropped.
pub fn open(
    groups: &CounterGroups,
    factory: &EventFactory,
    rings: &Rings,
    cpus: &[Cpu],
) -> io::Result<Vec<File>> {
    let mut descriptors = Vec::new();
    for (kind, &cpu) in ring_kinds(groups).flat_map(|kind| cpus.iter().map(move |cpu| (kind, cpu)))
    {
        let mut opts = factory.common(Reach::Itself);
        (opts.enable, opts.sample_on, opts.sample_format.stat) = (false, SampleOn::Count(1), true);
        opts.stat_format =
            config::StatFormat { time_running: true, siblings: true, ..Default::default() };
        let leader = PerfEvent::new(Software::CtxSwitch, (Proc::ALL, config::Cpu(cpu.0)), &opts)?;
        let mut group = CounterGroup::from(leader);

        let counting =
            sibling::Opts { enable: true, sample_on: SampleOn::Count(0), ..Default::default() };
        let clock = open_clock(group.leader(), cpu)?;
        let is_software = kind == RingKind::SoftwareCounts;
        for &counter in if is_software { &groups.software } else { &groups.hardware } {
            match source(counter) {
                Source::Software(event) => group.add(event, &counting)?,
                Source::Hardware(event) => group.add(event, &counting)?,
            };
        }
        rings.connect(group.leader().file(), cpu, kind)?;
        rings.connect(&clock, cpu, kind)?;
        group.enable()?;
        descriptors.push(clock);
        for event in group.siblings().iter().map(|event| &**event).chain([group.leader()]) {
            descriptors.push(event.file().try_clone()?);
        }
    }
    Ok(descriptors)
}

/// A timer in the group that reads all of it. `perf-event-open` lets only a leader do that.
fn open_clock(leader: &PerfEvent, cpu: Cpu) -> io::Result<File> {
    let mut attr = abi::perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        size: size_of::<abi::perf_event_attr>() as u32,
        config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_type: (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_READ).into(),
        read_format: (abi::PERF_FORMAT_TOTAL_TIME_RUNNING | abi::PERF_FORMAT_GROUP).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.__bindgen_anon_1.sample_period = CLOCK_PERIOD_NS;
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    let (cpu, leader) = (cpu.0.cast_signed(), leader.file().as_raw_fd());
    let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the kernel touches no more of `attr` than the size that is stated in it.
    match unsafe { perf_event_open_sys::perf_event_open(&mut attr, -1, cpu, leader, flags) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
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
