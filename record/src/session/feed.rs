//! Takes the live sources' batches, and releases their records in time order.

use std::sync::mpsc::Receiver;

use offtrace_format::Nanos;

use crate::backlog::Backlog;
use crate::join::Joiner;
use crate::order::{Input, Sorter};
use crate::raw::Batch;

pub struct Feed {
    batches: Receiver<Batch>,
    backlog: Backlog,
    pub sorter: Sorter,
    /// Everything up to this time has arrived.
    pub horizon: Nanos,
    /// The recording ends at `horizon`.
    pub is_over: bool,
}

impl Feed {
    pub fn new(batches: Receiver<Batch>, backlog: Backlog) -> Self {
        Self { batches, backlog, sorter: Sorter::default(), horizon: Nanos::ZERO, is_over: false }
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
        self.sorter.extend(
            batch.records.into_iter().inspect(|raw| joiner.foresee(raw)).map(Input::Record),
        );
        self.sorter.extend(batch.mappings.into_iter().map(|(stamp, file)| {
            let weight_bytes = file.weight_bytes();
            let input = joiner.foresee_mapping(stamp, file);
            self.backlog.add(input.weight_bytes());
            self.backlog.remove(weight_bytes);
            input
        }));
    }

    /// Hands over all that is safe to put in order.
    pub fn release<E>(&mut self, mut process: impl FnMut(Input) -> Result<(), E>) -> Result<(), E> {
        /// The sources get room back in steps, as a long release goes on.
        const STEP_BYTES: usize = 1 << 20;
        let mut freed_bytes = 0;
        for input in self.sorter.release(self.horizon) {
            freed_bytes += input.weight_bytes();
            process(input)?;
            if freed_bytes >= STEP_BYTES {
                self.backlog.remove(std::mem::take(&mut freed_bytes));
            }
        }
        self.backlog.remove(freed_bytes);
        Ok(())
    }
}
