//! Pushes each batch through the stages, from time order to the file.

use std::sync::mpsc::Receiver;

use offtrace_format::{EventKind, Nanos, WriteError};

use super::{Control, Totals};
use crate::ByteSize;
use crate::anomaly::{Oddities, Oddity};
use crate::capture::{Backlog, Window};
use crate::host::clock;
use crate::join::Joiner;
use crate::order::{Input, Sorter};
use crate::output::Segments;
use crate::raw::Batch;

pub struct Pipeline {
    joiner: Joiner,
    segments: Segments,
    backlog: Backlog,
    start: Nanos,
    /// The time of the last input, once the recording has started.
    now: Option<Nanos>,
    oddities: Oddities,
    totals: Totals,
}

impl Pipeline {
    pub fn new(joiner: Joiner, segments: Segments, backlog: Backlog, start: Nanos) -> Self {
        let (oddities, totals) = Default::default();
        Self { joiner, segments, backlog, start, now: None, oddities, totals }
    }

    /// Runs until the window closes, and finishes the trace.
    pub fn run(
        mut self,
        batches: &Receiver<Batch>,
        window: &Window,
        ends_with_targets: bool,
        control: &Control,
    ) -> Result<Totals, WriteError> {
        let mut sorter = Sorter::default();
        let mut horizon = Nanos::ZERO;
        let mut is_last = false;
        while !is_last && let Ok(first) = batches.recv() {
            // Everything that waits is taken in first, so that new files are opened without delay.
            for mut batch in [first].into_iter().chain(batches.try_iter()) {
                if let Some(until) = batch.complete_until {
                    is_last = batch.is_last;
                    horizon = if is_last { until } else { Sorter::horizon(until) };
                }
                self.oddities.absorb(&mut batch.oddities);
                sorter.extend(batch.records.into_iter().map(Input::Record));
                sorter.extend(batch.mappings.iter().map(|(stamp, file)| {
                    Input::Mapping(*stamp, self.joiner.catalog.resolve(file, stamp).into())
                }));
            }
            sorter.release(horizon).try_for_each(|input| self.process(input))?;
            if horizon >= self.start {
                self.advance_to(horizon, is_last)?;
                control.publish(self.totals);
                if ends_with_targets && !self.joiner.has_live_targets() {
                    window.close_at(clock::now());
                }
            }
        }
        let end = self.move_clock(horizon.max(self.start))?;
        self.write_oddities()?;
        self.totals.size = ByteSize(self.segments.finish(end)?);
        Ok(self.totals)
    }

    fn process(&mut self, mut input: Input) -> Result<(), WriteError> {
        if let Input::Record(raw) = &input {
            self.backlog.remove(raw.weight_bytes());
        }
        let time = input.time();
        if time >= self.start || self.now.is_some() {
            let now = self.move_clock(time)?;
            if now > time && input.postpone_to(now) {
                self.oddities.count(Oddity::LateRecord);
            }
        }
        self.joiner.join(input);
        self.write_events()
    }

    /// The clock never goes back. The first call starts the recording.
    #[inline]
    fn move_clock(&mut self, time: Nanos) -> Result<Nanos, WriteError> {
        if self.now.is_none() {
            self.joiner.start(self.start);
            self.write_events()?;
        }
        Ok(*self.now.insert(self.now.unwrap_or(self.start).max(time)))
    }

    fn advance_to(&mut self, horizon: Nanos, is_last: bool) -> Result<(), WriteError> {
        let now = self.move_clock(horizon)?;
        self.joiner.tick(now);
        if !is_last && self.segments.is_segment_full(now) {
            self.segments.next_segment(now, &mut self.joiner.interner)?;
            self.joiner.forget_outsiders();
        } else if !is_last && self.segments.is_flush_due(now) {
            self.write_oddities()?;
            self.segments.flush(now)?;
        }
        self.totals.duration = now - self.start;
        self.totals.size = ByteSize(self.segments.bytes_written());
        Ok(())
    }

    #[inline]
    fn write_events(&mut self) -> Result<(), WriteError> {
        for event in self.joiner.events.drain(..) {
            match &event.kind {
                EventKind::SwitchOut(_) => self.totals.switches += 1,
                EventKind::Present(_) | EventKind::Fork(_) => self.totals.threads += 1,
                EventKind::Exec(exec) if exec.former_tid != event.tid => self.totals.threads += 1,
                EventKind::Loss(loss) => self.totals.lost_events += loss.count,
                _ => {}
            }
            self.segments.write(&event, &mut self.joiner.interner.definitions)?;
        }
        Ok(())
    }

    fn write_oddities(&mut self) -> Result<(), WriteError> {
        self.oddities.absorb(&mut self.joiner.oddities);
        self.oddities.absorb(&mut self.joiner.interner.oddities);
        self.oddities.take().try_for_each(|anomaly| self.segments.note(&anomaly))
    }
}
