//! Sums the readings of each CPU's counters by thread.

use offtrace_format::{Counter as Reading, Cpu, EventKind, Nanos, Tid};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::table::ThreadTable;
use crate::base::raw::{CounterGroups, Counts, MAX_GROUP_COUNTERS, Stamp};

/// How often a running thread's counters are stored.
pub const COUNTER_INTERVAL: Nanos = Nanos::from_millis(100);

#[derive(Default)]
pub struct CounterSums {
    groups: CounterGroups,
    /// Software, then hardware.
    unstored: FxHashMap<Tid, [Counts; 2]>,
    /// The thread that is exiting on a CPU. Its last reading may no longer carry its tid.
    exiting: FxHashMap<Cpu, Tid>,
    next_due: Nanos,
}

impl CounterSums {
    pub fn new(groups: CounterGroups) -> Self {
        Self { groups, ..Self::default() }
    }

    pub fn add<S>(&mut self, stamp: &Stamp, counts: &Counts, table: &ThreadTable<S>) {
        let exiting = self.exiting.get(&stamp.cpu).copied();
        let exiting = exiting.filter(|&tid| stamp.tid == tid || stamp.tid.0 == u32::MAX);
        if exiting.is_none() {
            self.exiting.remove(&stamp.cpu);
        }
        let Some(tid) = exiting.or(table.has_thread(stamp).then_some(stamp.tid)) else { return };
        let sum = &mut self.unstored.entry(tid).or_default()[usize::from(counts.is_hardware)];
        sum.running += counts.running;
        (0..MAX_GROUP_COUNTERS)
            .for_each(|at| sum.values[at] = sum.values[at].saturating_add(counts.values[at]));
    }

    pub fn note_exiting(&mut self, stamp: &Stamp) {
        if self.groups.is_any() {
            self.exiting.insert(stamp.cpu, stamp.tid);
        }
    }

    /// The tid passes to another thread.
    pub fn release(&mut self, tid: Tid, time: Nanos, output: &mut Output) {
        self.exiting.retain(|_, exiting| *exiting != tid);
        self.store(tid, time, output);
    }

    pub fn store_if_due(&mut self, now: Nanos, output: &mut Output) {
        if now >= self.next_due {
            self.store_all(now, output);
        }
    }

    pub fn store_all(&mut self, now: Nanos, output: &mut Output) {
        self.next_due = now + COUNTER_INTERVAL;
        let mut tids: Vec<Tid> = self.unstored.keys().copied().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.store(tid, now, output));
    }

    /// Drops what was counted before the recording started.
    pub fn forget(&mut self) {
        self.unstored.clear();
    }

    fn store(&mut self, tid: Tid, time: Nanos, output: &mut Output) {
        let Some([software, hardware]) = self.unstored.remove(&tid) else { return };
        // The two groups are read a moment apart, which is no multiplexing.
        let is_multiplexed = hardware.running.0 < software.running.0 / 100 * 95;
        let hardware_running = if is_multiplexed { hardware.running } else { software.running };
        for (counters, values, running) in [
            (&self.groups.software, software.values, software.running),
            (&self.groups.hardware, hardware.values, hardware_running),
        ] {
            for (counter, value) in counters.iter().zip(values) {
                let reading = Reading {
                    name: counter.name().into(),
                    value,
                    enabled: software.running,
                    running,
                };
                output.emit(
                    &Stamp { time, tid, ..Stamp::default() },
                    EventKind::Counter(reading.into()),
                );
            }
        }
    }
}
