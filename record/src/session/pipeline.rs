//! Pushes each batch through the stages, from time order to the file.

use offtrace_format::{EventKind, Nanos, WriteError};

use super::Totals;
use crate::anomaly::{Oddities, Oddity};
use crate::join::Joiner;
use crate::order::Input;
use crate::output::{Break, Segments};
use crate::{ByteSize, Error};

pub struct Pipeline {
    pub joiner: Joiner,
    pub oddities: Oddities,
    pub totals: Totals,
    pub start: Nanos,
    segments: Segments,
    /// The time of the last input, once the recording has started.
    now: Option<Nanos>,
}

impl Pipeline {
    pub fn new(joiner: Joiner, segments: Segments, start: Nanos) -> Self {
        let (oddities, totals) = Default::default();
        Self { joiner, oddities, totals, start, segments, now: None }
    }

    /// The size limit has been reached.
    pub fn is_full(&self) -> bool {
        self.segments.full_at.is_some()
    }

    /// Inputs come in time order. One that is late is moved to the present.
    #[inline]
    pub fn process(&mut self, mut input: Input) -> Result<(), WriteError> {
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

    /// Everything up to `horizon` has been processed. `unix_at` reads the wall clock.
    pub fn advance_to(
        &mut self,
        horizon: Nanos,
        unix_at: impl FnOnce(Nanos) -> Nanos,
    ) -> Result<(), Error> {
        let now = self.move_clock(horizon)?;
        self.joiner.tick(now);
        self.write_events()?;
        if self.is_full() {
            return Ok(());
        } else if let Some(cause) = self.segments.break_due(now) {
            self.write_oddities()?;
            self.next_segment(cause, now, unix_at(now))?;
        } else if self.segments.is_flush_due(now) {
            self.write_oddities()?;
            self.segments.flush(now)?;
        }
        self.totals.duration = now - self.start;
        self.totals.size = ByteSize(self.segments.bytes_written());
        Ok(())
    }

    /// Writes what the flight recorder holds. The inner error leaves the recording unharmed.
    pub fn dump(
        &mut self,
        unix_at: impl FnOnce(Nanos) -> Nanos,
    ) -> Result<Result<ByteSize, Error>, Error> {
        let now = self.move_clock(self.start)?;
        self.write_oddities()?;
        let size = self.segments.dump(now).map(ByteSize);
        self.next_segment(Break::Dump, now, unix_at(now))?;
        Ok(size)
    }

    pub fn finish(mut self, end: Nanos) -> Result<Totals, Error> {
        let end = self.move_clock(end.max(self.start))?;
        self.joiner.finish(end);
        self.write_events()?;
        self.write_oddities()?;
        self.totals.duration = self.segments.full_at.unwrap_or(end) - self.start;
        self.totals.size = ByteSize(self.segments.finish(end)?);
        Ok(self.totals)
    }

    fn next_segment(&mut self, cause: Break, now: Nanos, unix: Nanos) -> Result<(), Error> {
        self.joiner.begin_segment(self.segments.roster.awaited_descriptors());
        self.segments.next_segment(cause, now, unix, &mut self.joiner.interner)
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

    #[inline]
    fn write_events(&mut self) -> Result<(), WriteError> {
        for event in self.joiner.events.drain(..) {
            match &event.kind {
                _ if self.segments.full_at.is_some() => break,
                EventKind::SwitchOut(_) => self.totals.switches += 1,
                EventKind::Present(_) | EventKind::Fork(_) => self.totals.threads += 1,
                EventKind::Exec(exec) if exec.former_tid != event.tid => self.totals.threads += 1,
                EventKind::Loss(loss) => {
                    self.totals.lost_events = self.totals.lost_events.saturating_add(loss.count)
                }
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
