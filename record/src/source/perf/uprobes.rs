//! Opens the events of a breakpoint in a binary. The kernel removes it when they are closed,
//! however the recorder ends.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{fs, io};

use offtrace_format::{Cpu, Mark};
use perf_event_open::config::{self, Opts, Proc, SampleOn};
use perf_event_open::count::Counter;
use perf_event_open::event::dp::DynamicPmu;

use super::events::{EventFactory, Reach};

const PMU: &str = "/sys/bus/event_source/devices/uprobe";
/// As the PMU's `format/ref_ctr_offset` has it.
const SEMAPHORE_SHIFT: u32 = 32;

/// A place to probe, and what a thread marks by passing it.
pub struct Breakpoint {
    pub file: File,
    pub offset: u64,
    /// The file offset of a counter that the kernel raises meanwhile.
    pub semaphore: Option<u64>,
    /// In the order in which they are written.
    pub marks: Box<[Mark]>,
    /// For messages: one of the probes that lead here.
    pub probe: String,
}

/// The event is CPU-wide, so every process that runs this code stops at it. One that children
/// inherit would make their forks fail: the kernel reads the path again, in the forking process.
pub fn open(factory: &EventFactory, place: &Breakpoint, cpu: Cpu) -> io::Result<Counter> {
    let lacks =
        |what| io::Error::new(io::ErrorKind::Unsupported, format!("this kernel lacks {what}"));
    let ty = fs::read_to_string(format!("{PMU}/type")).ok().and_then(|ty| ty.trim().parse().ok());
    let ty = ty.ok_or_else(|| lacks("CONFIG_UPROBE_EVENTS"))?;
    if place.semaphore.is_some() && !fs::exists(format!("{PMU}/format/ref_ctr_offset"))? {
        return Err(lacks("USDT semaphores, which came with Linux 4.20"));
    }
    let semaphore = u32::try_from(place.semaphore.unwrap_or(0)).map_err(io::Error::other)?;
    // This is the very file that was read, in whatever mount namespace.
    let path = CString::new(format!("/proc/self/fd/{}", place.file.as_raw_fd()))?;
    let event = DynamicPmu {
        ty,
        config: u64::from(semaphore) << SEMAPHORE_SHIFT,
        config1: path.as_ptr().expose_provenance() as u64,
        config2: place.offset,
        config3: 0,
    };
    let mut opts = Opts { sample_on: SampleOn::Count(1), ..factory.common(Reach::Itself) };
    opts.record_id_format.id = true;
    Counter::new(event, (Proc::ALL, config::Cpu(cpu.0)), opts)
}
