//! Finds the run-queue time that the recorded threads caused each other.
//!
//! The player shares out the CPUs itself, so it must not add that time a second time.

use offtrace_format::Nanos;

use super::script::Scripts;
use crate::base::interval::Interval;

const MAX_BINS: u64 = 1 << 20;
const MIN_BIN: Nanos = Nanos(10_000);

pub fn mark_crowding(scripts: &mut Scripts, cpus: u64) {
    let lives = || scripts.threads.values().map(|it| it.life).filter(|life| !life.is_empty());
    let (Some(start), Some(end)) =
        (lives().map(|it| it.start).min(), lives().map(|it| it.end).max())
    else {
        return;
    };
    let mut bins = Bins::new(Interval { start, end });
    for script in scripts.threads.values().filter(|it| !it.life.is_empty()) {
        bins.add(script.life, 1);
        for pause in &script.pauses {
            bins.add(Interval { start: pause.start, end: pause.end }, -1);
        }
    }
    let full = bins.full_until(cpus);
    let full_until = |time| {
        let (bin, into) = bins.place(time);
        full[bin] + (full[bin + 1] - full[bin]) * into as f64 / bins.width as f64
    };
    for pause in scripts.threads.values_mut().flat_map(|script| &mut script.pauses) {
        if pause.ready < pause.end {
            let share =
                (full_until(pause.end) - full_until(pause.ready)) / pause.runnable().0 as f64;
            pause.crowding = (share * f64::from(u8::MAX)).round() as u8;
        }
    }
}

/// How long the threads ran in each of many equal stretches.
struct Bins {
    time: Interval,
    /// A power of two.
    width: u64,
    /// From each bin to the next, in nanoseconds.
    changes: Vec<i64>,
}

impl Bins {
    fn new(time: Interval) -> Self {
        let width = time.length().0.div_ceil(MAX_BINS).max(MIN_BIN.0).next_power_of_two();
        Self { time, width, changes: vec![0; (time.length().0 / width) as usize + 2] }
    }

    /// The bin, and how far into it the time is.
    #[inline]
    fn place(&self, time: Nanos) -> (usize, u64) {
        let offset = (time.min(self.time.end) - self.time.start).0;
        ((offset >> self.width.trailing_zeros()) as usize, offset & (self.width - 1))
    }

    #[inline]
    fn add(&mut self, time: Interval, threads: i64) {
        for (edge, threads) in [(time.start, threads), (time.end, -threads)] {
            let (bin, into) = self.place(edge);
            self.changes[bin] += threads * (self.width - into) as i64;
            self.changes[bin + 1] += threads * into as i64;
        }
    }

    /// For how long the threads had every CPU, before each bin.
    fn full_until(&self, cpus: u64) -> Vec<f64> {
        let (width, mut ran, mut full) = (self.width as f64, 0, 0.0);
        Vec::from_iter(self.changes.iter().map(|change| {
            let before = full;
            ran += change;
            full += (ran as f64 - (cpus - 1) as f64 * width).clamp(0.0, width);
            before
        }))
    }
}
