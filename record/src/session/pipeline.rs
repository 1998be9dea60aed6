//! Pushes each record through the stages, from time order to the file.

use offtrace_format::{EventKind, ExitStatus, Loss, MarksLost, Nanos, Pid, WriteError};

use super::joiner::Joiner;
use crate::base::anomaly::AnomalyKind;
use crate::base::raw::{Body, Raw, Stamp};
use crate::sink::opening::Openings;
use crate::sink::triggers::{Firing, Watcher};
use crate::sink::{Break, Dump, Occasion, Segments};
use crate::{ByteSize, Error, Totals};

/// The stages without an output. Before the recording starts, they only learn what each thread is
/// doing, so that the trace can open with the stack of every wait that is under way.
pub struct Stages {
    pub joiner: Joiner,
    openings: Openings,
}

impl Stages {
    pub fn new(joiner: Joiner) -> Self {
        Self { joiner, openings: Openings::default() }
    }

    pub fn process(&mut self, raw: Raw) {
        self.joiner.join(raw);
        self.observe_events();
    }

    fn observe_events(&mut self) {
        let Joiner { output, table, .. } = &mut self.joiner;
        output.events.drain(..).for_each(|event| self.openings.observe(&event, table));
    }
}

pub struct Pipeline {
    stages: Stages,
    pub totals: Totals,
    pub start: Nanos,
    segments: Segments,
    /// Present where there are triggers.
    pub watcher: Option<Watcher>,
    /// The time of the last input, once the recording has started.
    now: Option<Nanos>,
}

impl Pipeline {
    pub fn new(stages: Stages, segments: Segments, start: Nanos) -> Self {
        Self { stages, totals: Totals::default(), start, segments, watcher: None, now: None }
    }

    pub fn joiner(&mut self) -> &mut Joiner {
        &mut self.stages.joiner
    }

    /// The size limit has been reached.
    pub fn is_full(&self) -> bool {
        self.segments.full_at.is_some()
    }

    /// Records come in time order. One that is late is moved to the present.
    #[inline]
    pub fn process(&mut self, mut raw: Raw) -> Result<(), WriteError> {
        let time = raw.stamp.time;
        if time < self.start && self.now.is_none() {
            self.stages.process(raw);
            return Ok(());
        }
        let now = self.move_clock(time)?;
        // Moving a switch changes the length of a wait.
        if now > time && matches!(raw.body, Body::SwitchIn(_) | Body::SwitchOut { .. }) {
            self.joiner().output.anomalies.count(AnomalyKind::LateRecord);
        }
        raw.stamp.time = now;
        self.joiner().join(raw);
        self.write_events()
    }

    /// Everything up to `horizon` has been processed. `unix_at` reads the wall clock.
    pub fn advance_to(
        &mut self,
        horizon: Nanos,
        unix_at: impl FnOnce(Nanos) -> Nanos,
    ) -> Result<(), Error> {
        let now = self.move_clock(horizon)?;
        self.joiner().tick(now);
        self.write_events()?;
        self.watch(now)?;
        if self.is_full() {
            return Ok(());
        } else if let Some(cause) = self.segments.break_due(now) {
            self.end_segment(now)?;
            self.next_segment(cause, now, unix_at(now))?;
        } else if self.segments.is_flush_due(now) {
            self.write_anomalies()?;
            self.segments.flush(now)?;
        }
        self.totals.duration = now - self.start;
        self.totals.size = ByteSize(self.segments.bytes_written());
        Ok(())
    }

    /// Writes what the flight recorder holds. The inner error leaves the recording unharmed.
    pub fn dump(
        &mut self,
        occasion: Occasion,
        unix_at: impl FnOnce(Nanos) -> Nanos,
    ) -> Result<Result<Dump, Error>, Error> {
        let now = self.move_clock(self.start)?;
        self.end_segment(now)?;
        let dump = self.segments.dump(now, occasion);
        self.next_segment(Break::Dump, now, unix_at(now))?;
        Ok(dump)
    }

    /// The firing whose dump is to be written now. With `end`, the recording ends there.
    pub fn take_firing(&mut self, end: Option<Nanos>) -> Result<Option<Firing>, WriteError> {
        if self.watcher.is_none() {
            return Ok(None);
        }
        let now = self.move_clock(end.unwrap_or(self.start))?;
        if end.is_some() {
            self.watch(now)?;
        }
        Ok(self.watcher.as_mut().and_then(|watcher| watcher.take_due(now, end.is_some())))
    }

    /// A line about a stall that fell in the cooldown.
    pub fn take_skipped_stall(&mut self) -> Option<String> {
        self.watcher.as_mut()?.take_skipped()
    }

    fn watch(&mut self, now: Nanos) -> Result<(), WriteError> {
        let Some(fired) = self.watcher.as_mut().and_then(|of| of.tick(now)) else { return Ok(()) };
        self.segments.write(&fired, &mut self.stages.joiner.stacks.interner.definitions)
    }

    /// The launched command has ended, and the recording does at `end`.
    pub fn note_exit_status(
        &mut self,
        pid: Pid,
        status: ExitStatus,
        end: Nanos,
    ) -> Result<(), WriteError> {
        let stamp = Stamp { time: self.move_clock(end.max(self.start))?, pid, ..Stamp::default() };
        self.joiner().output.emit_for_process(&stamp, EventKind::ExitStatus(status));
        self.write_events()
    }

    pub fn finish(mut self, end: Nanos) -> Result<Totals, Error> {
        let end = self.move_clock(end.max(self.start))?;
        self.end_segment(end)?;
        self.totals.duration = self.segments.full_at.unwrap_or(end) - self.start;
        self.totals.size = ByteSize(self.segments.finish(end)?);
        Ok(self.totals)
    }

    fn end_segment(&mut self, now: Nanos) -> Result<(), WriteError> {
        self.joiner().end_segment(now);
        self.write_events()?;
        self.write_anomalies()
    }

    fn next_segment(&mut self, cause: Break, now: Nanos, unix: Nanos) -> Result<(), Error> {
        self.segments.next_segment(cause, now, unix)?;
        Ok(self.open_segment(now)?)
    }

    fn open_segment(&mut self, now: Nanos) -> Result<(), WriteError> {
        let Stages { joiner, openings } = &mut self.stages;
        let earlier = joiner.begin_segment(now);
        let definitions = &mut joiner.stacks.interner.definitions;
        let events =
            openings.restate(now, &mut joiner.table, |id| definitions.carry_over(&earlier, id));
        if let Some(watcher) = &mut self.watcher {
            watcher.begin_segment();
            // It has seen all that later segments repeat.
            for event in events.iter().filter(|_| self.now.is_none()) {
                watcher.observe(event, definitions);
            }
        }
        self.segments.restate(&events, definitions)
    }

    /// The clock never goes back. The first call starts the recording.
    #[inline]
    fn move_clock(&mut self, time: Nanos) -> Result<Nanos, WriteError> {
        if self.now.is_none() {
            self.stages.observe_events();
            self.stages.openings.recording_start = Some(self.start);
            self.totals.threads = self.stages.joiner.table.threads.len() as u64;
            self.open_segment(self.start)?;
        }
        Ok(*self.now.insert(self.now.unwrap_or(self.start).max(time)))
    }

    #[inline]
    fn write_events(&mut self) -> Result<(), WriteError> {
        let Stages { joiner, openings } = &mut self.stages;
        for event in joiner.output.events.drain(..) {
            match &event.kind {
                _ if self.segments.full_at.is_some() => break,
                EventKind::SwitchOut(_) => self.totals.switches += 1,
                EventKind::Present(_) | EventKind::Fork(_) => self.totals.threads += 1,
                EventKind::Exec(exec) if exec.former_tid != event.tid => self.totals.threads += 1,
                EventKind::Loss(Loss { count, .. })
                | EventKind::MarksLost(MarksLost { count, .. }) => {
                    self.totals.lost_events = self.totals.lost_events.saturating_add(*count)
                }
                _ => {}
            }
            openings.observe(&event, &mut joiner.table);
            let definitions = &mut joiner.stacks.interner.definitions;
            self.segments.write(&event, definitions)?;
            if let Some(fired) =
                self.watcher.as_mut().and_then(|of| of.observe(&event, definitions))
            {
                self.segments.write(&fired, definitions)?;
            }
        }
        Ok(())
    }

    fn write_anomalies(&mut self) -> Result<(), WriteError> {
        let Joiner { output, stacks, .. } = &mut self.stages.joiner;
        output.anomalies.absorb(&mut stacks.interner.anomalies);
        output.anomalies.take().try_for_each(|anomaly| self.segments.note(&anomaly))
    }
}
