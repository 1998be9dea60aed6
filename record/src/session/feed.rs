//! Takes the live sources' batches, and releases their records in time order.

use std::sync::mpsc::Receiver;

use offtrace_format::{Cpu, Nanos};

use super::joiner::Joiner;
use crate::base::raw::{Batch, Raw};
use crate::source::backlog::Backlog;
use crate::source::order::Sorter;

pub struct Feed {
    batches: Receiver<Batch>,
    backlog: Backlog,
    sorter: Sorter,
    /// They have come online, and lack their events.
    pub new_cpus: Vec<Cpu>,
    /// Everything up to this time has arrived.
    pub horizon: Nanos,
    /// The recording ends at `horizon`.
    pub is_over: bool,
}

impl Feed {
    pub fn new(batches: Receiver<Batch>, backlog: Backlog) -> Self {
        Self {
            batches,
            backlog,
            sorter: Sorter::default(),
            new_cpus: Vec::new(),
            horizon: Nanos::ZERO,
            is_over: false,
        }
    }

    /// Waits for the next round of the rings. Everything that waits is taken in, so that new files
    /// are opened without delay.
    pub fn take_round(&mut self, joiner: &mut Joiner) {
        let mut has_round = self.is_over;
        loop {
            let batch =
                if has_round { self.batches.try_recv().ok() } else { self.batches.recv().ok() };
            let Some(batch) = batch else { return self.is_over |= !has_round };
            has_round |= batch.complete_until.is_some();
            self.take(batch, joiner);
        }
    }

    fn take(&mut self, mut batch: Batch, joiner: &mut Joiner) {
        if let Some(until) = batch.complete_until {
            self.backlog.remove(Batch::OWN_WEIGHT_BYTES);
            self.is_over = batch.is_last;
            self.horizon = if batch.is_last { until } else { Sorter::horizon(until) };
        }
        joiner.output.anomalies.absorb(&mut batch.anomalies);
        self.new_cpus.append(&mut batch.new_cpus);
        batch.records.iter().for_each(|raw| joiner.foresee(raw));
        batch.records.extend(batch.mappings.into_iter().map(|(stamp, file)| {
            let weight_bytes = file.weight_bytes();
            let raw = joiner.foresee_mapping(stamp, file);
            self.backlog.add(raw.weight_bytes());
            self.backlog.remove(weight_bytes);
            raw
        }));
        self.sorter.add(batch.records);
    }

    /// Hands over all that is safe to put in order.
    pub fn release<E>(&mut self, mut process: impl FnMut(Raw) -> Result<(), E>) -> Result<(), E> {
        /// The sources get room back in steps, as a long release goes on.
        const STEP_BYTES: usize = 1 << 20;
        let mut freed_bytes = 0;
        self.sorter.release(self.horizon, |raw| {
            freed_bytes += raw.weight_bytes();
            if freed_bytes >= STEP_BYTES {
                self.backlog.remove(std::mem::take(&mut freed_bytes));
            }
            process(raw)
        })?;
        self.backlog.remove(freed_bytes);
        self.sorter.take_emptied_lists().for_each(|list| self.backlog.give_back(list));
        Ok(())
    }
}
