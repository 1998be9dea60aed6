//! The clock that perf records are stamped with.

use std::fs::Metadata;
use std::sync::LazyLock;
use std::time::Duration;

use offtrace_format::Nanos;
use rustix::time::{ClockId, clock_gettime};

/// The kernel stamps files with a clock that ticks this coarsely.
pub const STAMP_LAG: Nanos = Nanos::from_millis(20);

/// A time namespace shifts what a process reads, but not the stamps of perf records.
static NAMESPACE_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    monotonic_offset_ns(&offsets).unwrap_or(0)
});

fn monotonic_offset_ns(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}

fn read_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec)
}

pub fn now() -> Nanos {
    Nanos((read_ns(ClockId::Monotonic) - *NAMESPACE_OFFSET_NS).max(0).unsigned_abs())
}

/// The length of a jiffy.
pub fn tick() -> Nanos {
    Nanos(rustix::time::clock_getres(ClockId::MonotonicCoarse).tv_nsec.unsigned_abs())
}

/// How long the calling thread has run.
pub fn thread_time() -> Duration {
    Duration::from_nanos(read_ns(ClockId::ThreadCPUTime).unsigned_abs())
}

/// What the wall clock showed at `instant`, if it has not been set since.
pub fn unix_time_at(instant: Nanos) -> Nanos {
    let wall = Nanos(read_ns(ClockId::Realtime).max(0).unsigned_abs());
    wall + instant - now()
}

/// When the wall clock showed one of a file's times, or later if this thread is preempted.
pub fn instant_at(
    file: &Metadata,
    seconds: fn(&Metadata) -> i64,
    nanos: fn(&Metadata) -> i64,
) -> Nanos {
    let unix_ns = seconds(file).saturating_mul(1_000_000_000).saturating_add(nanos(file));
    let wall = Nanos(read_ns(ClockId::Realtime).max(0).unsigned_abs());
    Nanos(unix_ns.max(0).unsigned_abs()) + now() - wall
}

/// The instant of a time since boot, or an earlier one if the host has been suspended since.
pub fn instant_of_uptime(uptime: Nanos) -> Nanos {
    uptime + now() - Nanos(read_ns(ClockId::Boottime).max(0).unsigned_abs())
}
