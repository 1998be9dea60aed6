//! Decides when a chunk is flushed and when a segment ends.

use std::fs::File;

use offtrace_format::{Anomaly, Event, Header, Nanos, WriteError, Writer};

use super::roster::Roster;
use crate::host::clock;
use crate::intern::{Definitions, Interner};

/// Half a second, so that a killed recorder loses less than one, pipeline included.
const FLUSH_INTERVAL: Nanos = Nanos::from_millis(500);
/// A segment bounds the dictionaries in memory, and what one damaged byte can cost.
const SEGMENT_TIME: Nanos = Nanos::from_millis(30_000);
const SEGMENT_EVENTS: u64 = 4 << 20;
const SEGMENT_DEFINITION_BYTES: usize = 4 << 20;

pub struct Segments {
    writer: Writer<File>,
    header: Header,
    roster: Roster,
    flushed_until: Nanos,
    event_count: u64,
    /// What the segment's opening needed, which a new segment would need again.
    opening_definition_bytes: usize,
}

impl Segments {
    /// Writes the header at once, which shows that the output takes data.
    pub fn begin(file: File, header: Header) -> Result<Self, WriteError> {
        let mut writer = Writer::new(file, &header)?;
        writer.flush(header.start)?;
        Ok(Self {
            writer,
            flushed_until: header.start,
            header,
            roster: Roster::default(),
            event_count: 0,
            opening_definition_bytes: 0,
        })
    }

    #[inline]
    pub fn write(
        &mut self,
        event: &Event,
        definitions: &mut Definitions,
    ) -> Result<(), WriteError> {
        definitions.write_new(&mut self.writer)?;
        self.roster.observe(event);
        self.event_count += 1;
        self.writer.event(event)
    }

    pub fn note(&mut self, anomaly: &Anomaly) -> Result<(), WriteError> {
        self.writer.anomaly(anomaly)
    }

    pub fn is_flush_due(&self, now: Nanos) -> bool {
        now >= self.flushed_until + FLUSH_INTERVAL
    }

    pub fn flush(&mut self, now: Nanos) -> Result<(), WriteError> {
        self.flushed_until = now;
        self.writer.flush(now)
    }

    pub fn is_segment_full(&self, now: Nanos) -> bool {
        now >= self.header.start + SEGMENT_TIME
            || self.event_count >= SEGMENT_EVENTS
            || self.writer.definition_bytes()
                >= self.opening_definition_bytes + SEGMENT_DEFINITION_BYTES
    }

    pub fn next_segment(&mut self, now: Nanos, interner: &mut Interner) -> Result<(), WriteError> {
        self.header.segment = self.header.segment.wrapping_add(1);
        (self.header.start, self.header.start_unix) = (now, clock::unix_time_at(now));
        self.writer.flush(now)?;
        self.writer.open_segment(&self.header)?;

        let earlier = interner.restart();
        let opening = self.roster.restate(now, |id| interner.definitions.carry_over(&earlier, id));
        interner.definitions.write_new(&mut self.writer)?;
        opening.iter().try_for_each(|event| self.writer.event(event))?;
        self.event_count = 0;
        self.opening_definition_bytes = self.writer.definition_bytes();
        self.flush(now)
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    /// Returns the size of the trace.
    pub fn finish(mut self, end: Nanos) -> Result<u64, WriteError> {
        self.writer.close(end)?;
        Ok(self.writer.bytes_written())
    }
}
