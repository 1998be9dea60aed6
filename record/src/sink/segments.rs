//! Decides when a chunk is flushed, and when a segment, a file and the trace end.

use offtrace_format::{Anomaly, Event, Header, Nanos, WriteError, Writer};

use super::dumps::{Dump, Occasion};
use super::store::Store;
use crate::stacks::intern::Definitions;
use crate::{Error, Options};

/// Half a second, so that a killed recorder loses less than one, pipeline included.
const FLUSH_INTERVAL: Nanos = Nanos::from_millis(500);
/// A segment bounds the dictionaries in memory, and what one damaged byte can cost.
const SEGMENT_TIME: Nanos = Nanos::from_millis(30_000);
const SEGMENT_EVENTS: u64 = 1 << 20;
const SEGMENT_DEFINITION_BYTES: usize = 4 << 20;
/// The flight recorder forgets whole segments, so its span has several.
const SEGMENTS_PER_FLIGHT: u64 = 8;
/// Left free under the size limit, for one more event with its definitions and the closing chunk.
const RESERVE_BYTES: u64 = 4 << 10;

/// What ends a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    Segment,
    File,
    Dump,
}

pub struct Segments {
    writer: Writer<Store>,
    header: Header,
    segment_time: Nanos,
    rotate: Option<Nanos>,
    is_flight: bool,
    /// What a segment may add to the flight recorder's memory, beyond its opening.
    segment_bytes: usize,
    max_bytes: u64,
    file_start: Nanos,
    flushed_until: Nanos,
    event_count: u64,
    /// What the segment's opening needed, which a new segment would need again.
    opening_definition_bytes: usize,
    opening_held_bytes: usize,
    /// When the size limit was reached. Nothing later is written.
    pub full_at: Option<Nanos>,
}

impl Segments {
    /// Writes the header at once, which shows that the output takes data.
    pub fn begin(mut store: Store, header: Header, options: &Options) -> Result<Self, WriteError> {
        store.begin_segment(&header);
        let mut writer = Writer::new(store, &header)?;
        writer.flush(header.start)?;
        let flight_part = options.flight_recorder.map(|span| Nanos(span.0 / SEGMENTS_PER_FLIGHT));
        Ok(Self {
            writer,
            segment_time: flight_part.unwrap_or(SEGMENT_TIME).min(SEGMENT_TIME),
            rotate: options.rotate,
            is_flight: options.flight_recorder.is_some(),
            segment_bytes: (options.flight_memory.0 / SEGMENTS_PER_FLIGHT) as usize,
            max_bytes: options
                .max_size
                .filter(|_| flight_part.is_none())
                .map_or(u64::MAX, |size| size.0),
            file_start: header.start,
            flushed_until: header.start,
            header,
            event_count: 0,
            opening_definition_bytes: 0,
            opening_held_bytes: 0,
            full_at: None,
        })
    }

    pub fn store(&mut self) -> &mut Store {
        self.writer.sink()
    }

    #[inline]
    pub fn write(
        &mut self,
        event: &Event,
        definitions: &mut Definitions,
    ) -> Result<(), WriteError> {
        self.event_count += 1;
        self.put(event, definitions)
    }

    pub fn note(&mut self, anomaly: &Anomaly) -> Result<(), WriteError> {
        self.writer.anomaly(anomaly)
    }

    pub fn is_flush_due(&self, now: Nanos) -> bool {
        now >= self.flushed_until + FLUSH_INTERVAL
    }

    pub fn flush(&mut self, now: Nanos) -> Result<(), WriteError> {
        self.flushed_until = now;
        self.writer.flush(now)?;
        if self.writer.bytes_written() + 2 * RESERVE_BYTES >= self.max_bytes {
            self.full_at.get_or_insert(now);
        }
        Ok(())
    }

    pub fn break_due(&mut self, now: Nanos) -> Option<Break> {
        if self.rotate.is_some_and(|rotate| now >= self.file_start + rotate) {
            return Some(Break::File);
        }
        let is_full = now >= self.header.start + self.segment_time
            || self.event_count >= SEGMENT_EVENTS
            || self.writer.definition_bytes()
                >= self.opening_definition_bytes + SEGMENT_DEFINITION_BYTES
            || self.store().held_bytes() >= self.opening_held_bytes + self.segment_bytes;
        is_full.then_some(Break::Segment)
    }

    pub fn dump(&mut self, now: Nanos, occasion: Occasion) -> Result<Dump, Error> {
        self.writer.flush(now)?;
        let before = self.writer.bytes_written();
        self.writer.close(now)?;
        let closing_bytes = self.writer.bytes_written() - before;
        self.store().dump(now, closing_bytes as usize, occasion)
    }

    /// After a [`Break::Dump`], the last segment has been ended by [`dump`](Self::dump).
    pub fn next_segment(&mut self, cause: Break, now: Nanos, unix: Nanos) -> Result<(), Error> {
        match cause {
            Break::Segment => self.writer.flush(now)?,
            Break::Dump => {}
            Break::File => {
                self.writer.close(now)?;
                self.store().rotate()?;
                self.file_start = now;
            }
        }
        self.header.segment = self.header.segment.wrapping_add(1);
        (self.header.start, self.header.start_unix) = (now, unix);
        self.writer.sink().begin_segment(&self.header);
        Ok(self.writer.open_segment(&self.header)?)
    }

    /// Writes the events that a segment opens with.
    pub fn restate(
        &mut self,
        events: &[Event],
        definitions: &mut Definitions,
    ) -> Result<(), WriteError> {
        for event in events {
            if self.full_at.is_none() {
                self.put(event, definitions)?;
            }
        }
        self.event_count = 0;
        self.opening_definition_bytes = self.writer.definition_bytes();
        self.flush(self.header.start)?;
        self.opening_held_bytes = self.store().held_bytes();
        Ok(())
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    /// Returns the size of the trace.
    pub fn finish(mut self, end: Nanos) -> Result<u64, Error> {
        if self.is_flight {
            return self.dump(end, Occasion::End).map(|dump| dump.size_bytes);
        }
        self.writer.close(self.full_at.unwrap_or(end))?;
        Ok(self.writer.bytes_written())
    }

    /// Near the size limit, it flushes to learn how much room compression leaves.
    #[inline]
    fn put(&mut self, event: &Event, definitions: &mut Definitions) -> Result<(), WriteError> {
        definitions.write_new(&mut self.writer)?;
        self.writer.event(event)?;
        let is_near = |max| {
            self.writer.bytes_written() + self.writer.pending_bytes() as u64 + RESERVE_BYTES >= max
        };
        if self.max_bytes < u64::MAX && is_near(self.max_bytes) {
            self.flush(event.time)
        } else {
            Ok(())
        }
    }
}
