//! Sums the readings of each CPU's counters by thread.

use offtrace_format::{Counter as Reading, Cpu, EventKind, Nanos, Tid};
use rustc_hash::FxHashMap;

use super::Joiner;
use crate::capture::Groups;
use crate::raw::{Counts, MAX_GROUP_COUNTERS, Stamp};

/// How often a running thread's counters are stored.
pub const COUNTER_INTERVAL: Nanos = Nanos::from_millis(100);

#[derive(Default)]
pub struct Tallies {
    pub groups: Groups,
    /// Software, then hardware.
    unstored: FxHashMap<Tid, [Counts; 2]>,
    /// The thread that is exiting on a CPU. Its last reading may no longer carry its tid.
    exiting: FxHashMap<Cpu, Tid>,
    next_due: Nanos,
}

impl Joiner {
    pub(super) fn counted(&mut self, stamp: &Stamp, counts: &Counts) {
        let exiting = self.tallies.exiting.get(&stamp.cpu).copied();
        let exiting = exiting.filter(|&tid| stamp.tid == tid || stamp.tid.0 == u32::MAX);
        let is_live =
            self.tasks.threads.get(&stamp.tid).is_some_and(|thread| thread.pid == stamp.pid);
        let Some(tid) = exiting.or(is_live.then_some(stamp.tid)) else {
            self.tallies.exiting.remove(&stamp.cpu);
            return;
        };
        let sum =
            &mut self.tallies.unstored.entry(tid).or_default()[usize::from(counts.is_hardware)];
        sum.running += counts.running;
        (0..MAX_GROUP_COUNTERS)
            .for_each(|at| sum.values[at] = sum.values[at].saturating_add(counts.values[at]));
        if exiting.is_none() {
            self.tallies.exiting.remove(&stamp.cpu);
        }
    }

    pub(super) fn note_exiting(&mut self, stamp: &Stamp) {
        if self.tallies.groups.is_any() && self.tasks.threads.contains_key(&stamp.tid) {
            self.tallies.exiting.insert(stamp.cpu, stamp.tid);
        }
    }

    /// Before its tid passes to another thread.
    pub(super) fn store_counts_of(&mut self, tid: Tid, time: Nanos) {
        let Some([software, hardware]) = self.tallies.unstored.remove(&tid) else { return };
        self.tallies.exiting.retain(|_, exiting| *exiting != tid);
        let Groups { software: soft_names, hardware: hard_names } = self.tallies.groups.clone();
        // The two groups are read a moment apart, which is no multiplexing.
        let is_multiplexed = hardware.running.0 < software.running.0 / 100 * 95;
        let hardware_running = if is_multiplexed { hardware.running } else { software.running };
        for (names, values, running) in [
            (soft_names, software.values, software.running),
            (hard_names, hardware.values, hardware_running),
        ] {
            for (counter, value) in names.into_iter().zip(values) {
                let reading = Reading {
                    name: counter.name().into(),
                    value,
                    enabled: software.running,
                    running,
                };
                self.emit(
                    &Stamp { time, tid, ..Stamp::default() },
                    EventKind::Counter(reading.into()),
                );
            }
        }
    }

    pub(super) fn store_counts(&mut self, now: Nanos, is_last: bool) {
        if is_last || now >= self.tallies.next_due {
            self.tallies.next_due = now + COUNTER_INTERVAL;
            let mut tids: Vec<Tid> = self.tallies.unstored.keys().copied().collect();
            tids.sort_unstable();
            let exiting = self.tallies.exiting.clone();
            tids.into_iter().for_each(|tid| self.store_counts_of(tid, now));
            self.tallies.exiting = exiting;
        }
    }
}
