//! The handle through which other threads watch and end a recording.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offtrace_format::{Cpu, Nanos};

use crate::base::host::path_text;
use crate::{ByteSize, Counter};

/// How much has been recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The length of the recording.
    pub duration: Nanos,
    /// Switch-outs.
    pub switches: u64,
    /// Threads, living or ended.
    pub threads: u64,
    /// Records that were dropped.
    pub lost_events: u64,
    /// What was written.
    pub size: ByteSize,
}

/// Something that the user should know, mostly a way in which the recording is poorer than it
/// could be. Each prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// tracefs cannot be used, for this reason.
    NoTracepoints(String),
    /// Wake-ups cannot be recorded, for this reason.
    NoWakeups(String),
    /// The kernel cannot follow the cgroup, for this reason, so its members are polled.
    NoCgroupEvents(String),
    /// The kernel hides its symbols' addresses.
    NoKernelSymbols,
    /// The stack rings have only this size.
    SmallRings(ByteSize),
    /// A counter is left out, for this reason.
    NoCounter(Counter, String),
    /// A running .NET process could not be made to write its map, for this reason.
    NoJitMap(offtrace_format::Pid, String),
    /// The kernel of an imported recording is not at hand, or hides its symbols' addresses.
    NoImportedKernelSymbols,
    /// An imported recording ends inside a record.
    ImportCut,
    /// The recording ends, because this CPU came online and cannot be traced.
    CpuAdded(Cpu),
    /// The recording ends, because its cgroup was removed and not made again.
    CgroupRemoved,
    /// The recording ends, because it has reached its largest size.
    SizeReached,
    /// A stall has passed a trigger's limit during the cooldown, as this line says.
    StallInCooldown(String),
    /// The flight recorder has written so much.
    Dumped(ByteSize),
    /// The flight recorder could not write, for this reason, and goes on.
    DumpFailed(String),
    /// eBPF cannot be used, for this reason, so perf events are.
    NoEbpf(String),
    /// A span is marked in a Go program, whose goroutines move between threads.
    SpansInGo,
    /// The dump at the end of a recording with triggers is left out, for this reason.
    LastDumpFailed(String),
    /// The flight recorder's memory is full before its span is.
    ShortFlight {
        /// The time that it holds.
        held: Nanos,
        /// Its span.
        asked: Nanos,
        /// Its size.
        memory: ByteSize,
    },
    /// A dump has lost its beginning to the bound on disk use.
    ShortDump {
        /// The time that it holds.
        held: Nanos,
        /// The flight recorder's span.
        asked: Nanos,
        /// What it could take.
        room: ByteSize,
    },
    /// A trigger has fired, and its dump is written.
    Triggered {
        /// What fired, in words.
        cause: String,
        /// The dump.
        path: PathBuf,
        /// Its size.
        size: ByteSize,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTracepoints(cause) => write!(
                f,
                "tracefs is not usable ({cause}): times and stacks are recorded, but not sleep \
                 states, wake-ups or preemptors; run as root to get them"
            ),
            Self::NoEbpf(cause) => {
                write!(f, "capturing with perf events, which cost more than eBPF, because {cause}")
            }
            Self::NoWakeups(cause) => write!(
                f,
                "wake-ups are not recorded ({cause}), so run-queue time counts as blocked; run as \
                 root to get them"
            ),
            Self::NoCgroupEvents(cause) => write!(
                f,
                "the kernel cannot follow this cgroup ({cause}), so a process that joins it is \
                 noticed up to 250 ms late; name one of version 2, or under perf_event"
            ),
            Self::CgroupRemoved => write!(
                f,
                "the cgroup was removed and has not come back, so the recording ends; with --rotate \
                 or --flight-recorder it waits"
            ),
            Self::NoKernelSymbols => write!(
                f,
                "/proc/kallsyms hides addresses, so kernel frames get no names; that needs \
                 CAP_SYSLOG and `sysctl kernel.kptr_restrict=1` or lower"
            ),
            Self::NoCounter(counter, cause) => {
                write!(f, "this host cannot count {} ({cause}); the rest goes on", counter.name())
            }
            Self::NoJitMap(pid, cause) => write!(
                f,
                "cannot turn on the perf map of .NET process {pid} ({cause}); that needs .NET 8, or \
                 a start with DOTNET_PerfMapEnabled=1"
            ),
            Self::CpuAdded(cpu) => {
                write!(
                    f,
                    "CPU {cpu} came online and cannot be traced, so the recording ends; start it again"
                )
            }
            Self::NoImportedKernelSymbols => write!(
                f,
                "kernel frames get no names; import as the user who recorded, or as root on that host"
            ),
            Self::ImportCut => {
                write!(f, "the perf.data is cut short, and was read as far as it goes")
            }
            Self::SpansInGo => write!(
                f,
                "marks belong to threads, and goroutines move between them, so a span in Go holds \
                 only under runtime.LockOSThread"
            ),
            Self::SizeReached => write!(f, "the recording ends at --max-size"),
            Self::Dumped(size) => write!(f, "the flight recorder wrote {size}"),
            Self::StallInCooldown(line) => f.write_str(line),
            Self::Triggered { cause, path, size } => {
                write!(f, "{cause}; wrote {size} to {}", path_text(path))
            }
            Self::ShortFlight { held, asked, memory } => write!(
                f,
                "the flight recorder holds only {held} of the {asked} asked for, because its {memory} \
                 are full; raise --flight-memory, or record fewer targets"
            ),
            Self::ShortDump { held, asked, room } => write!(
                f,
                "the dump holds only {held} of the {asked} asked for, because the bound on disk use \
                 leaves it {room}; raise --max-size"
            ),
            Self::LastDumpFailed(cause) => {
                write!(f, "the flight recorder's final dump was not written: {cause}")
            }
            Self::DumpFailed(cause) => {
                write!(f, "a dump was not written, and the flight recorder goes on: {cause}")
            }
            Self::SmallRings(size) => write!(
                f,
                "the limit on locked memory leaves {size} for each stack ring, so a burst may lose \
                 records; raise `ulimit -l` or grant CAP_IPC_LOCK"
            ),
        }
    }
}

#[derive(Debug, Default)]
struct Shared {
    is_stopped: AtomicBool,
    is_dump_due: AtomicBool,
    totals: Mutex<Option<Totals>>,
    notices: Mutex<Vec<Notice>>,
}

/// Watches and ends one recording from any thread. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Shared>);

impl Control {
    /// Ends the recording; [`record`](crate::record) then finishes the trace and returns.
    /// Before the recording has begun, it returns [`Error::Stopped`](crate::Error::Stopped).
    /// This only sets a flag, so a signal handler may call it.
    pub fn stop(&self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Makes a flight recorder write what it holds. [`Notice::Dumped`] says when it has.
    pub fn dump(&self) {
        self.0.is_dump_due.store(true, Ordering::Relaxed);
    }

    /// Whether [`stop`](Self::stop) was called.
    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped.load(Ordering::Relaxed)
    }

    /// The totals so far; `None` until the recording has begun.
    pub fn totals(&self) -> Option<Totals> {
        *lock(&self.0.totals)
    }

    /// The notices since the last call.
    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut lock(&self.0.notices))
    }

    pub(crate) fn take_dump_request(&self) -> bool {
        self.0.is_dump_due.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn publish(&self, totals: Totals) {
        *lock(&self.0.totals) = Some(totals);
    }

    pub(crate) fn notify(&self, notices: Vec<Notice>) {
        lock(&self.0.notices).extend(notices);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
