//! The clock that perf records are stamped with.

use offtrace_format::Nanos;
use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;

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

/// What the wall clock showed at `instant`, if it has not been set since.
pub fn unix_time_at(instant: Nanos) -> Nanos {
    let wall = Nanos(read_ns(ClockId::Realtime).max(0).unsigned_abs());
    wall + instant - now()
}
