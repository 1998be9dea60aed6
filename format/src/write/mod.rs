//! The streaming writer.

mod columns;
mod compress;

use std::io::Write;

use crate::wire::envelope::Envelope;
use crate::wire::references::Defined;
use crate::wire::tags::record;
use crate::wire::{payload, tagged};
use crate::{
    Anomaly, Event, FORMAT_VERSION, Fault, Frame, FrameId, Header, Module, ModuleId, Nanos, Stack,
    StackId, Symbol, SymbolId, WriteError,
};
use columns::Columns;
use compress::Compressor;

/// Together these keep a chunk well inside the reader's limits.
const FULL_CHUNK_EVENTS: usize = 1 << 15;
const FULL_CHUNK_BYTES: usize = 1 << 20;

/// Writes a trace, one chunk at a time.
///
/// What was handed over since the last [`flush`](Self::flush) is not written on drop, where an
/// error would go unseen: end with [`close`](Self::close).
pub struct Writer<W> {
    sink: W,
    compressor: Compressor,
    bytes_written: u64,
    segment: u32,
    sequence: u32,
    defined: Defined,
    chunk_start: Nanos,
    now: Nanos,
    records: Vec<u8>,
    columns: Columns,
}

impl<W: Write> Writer<W> {
    /// Begins a trace with the segment that `header` describes.
    pub fn new(sink: W, header: &Header) -> Result<Self, WriteError> {
        let mut writer = Self {
            sink,
            compressor: Compressor::new()?,
            bytes_written: 0,
            segment: 0,
            sequence: 0,
            defined: Defined::default(),
            chunk_start: Nanos::ZERO,
            now: Nanos::ZERO,
            records: Vec::new(),
            columns: Columns::default(),
        };
        writer.open_segment(header)?;
        Ok(writer)
    }

    /// Begins a segment, in which no id is defined yet. The last one must have been flushed up to
    /// its end.
    pub fn open_segment(&mut self, header: &Header) -> Result<(), WriteError> {
        if !self.records.is_empty() || self.columns.event_count() > 0 {
            self.flush(self.now)?;
        }
        tagged::put(&mut self.records, record::HEADER, &payload::encode(header)?);
        self.segment = header.segment;
        self.sequence = 0;
        self.defined = Defined::default();
        self.chunk_start = header.start;
        self.now = header.start;
        Ok(())
    }

    /// Defines a module.
    pub fn module(&mut self, module: &Module) -> Result<ModuleId, WriteError> {
        self.define(record::MODULE, module, Defined::module)
    }

    /// Defines a symbol.
    pub fn symbol(&mut self, symbol: &Symbol) -> Result<SymbolId, WriteError> {
        self.define(record::SYMBOL, symbol, |defined, bytes| defined.symbol(symbol, bytes))
    }

    /// Defines a frame.
    pub fn frame(&mut self, frame: &Frame) -> Result<FrameId, WriteError> {
        self.define(record::FRAME, frame, |defined, bytes| defined.frame(frame, bytes))
    }

    /// Defines a stack.
    pub fn stack(&mut self, stack: &Stack) -> Result<StackId, WriteError> {
        self.define(record::STACK, stack, |defined, bytes| defined.stack(stack, bytes))
    }

    /// Adds an event, which must not be earlier than the last event or flush.
    #[inline]
    pub fn event(&mut self, event: &Event) -> Result<(), WriteError> {
        if event.time < self.now {
            return Err(Fault::Malformed("the order of events").into());
        }
        self.defined.check_event(&event.kind)?;
        self.columns.push(event, event.time - self.now)?;
        self.now = event.time;
        self.flush_if_full()
    }

    /// Adds to the count of an anomaly.
    pub fn anomaly(&mut self, anomaly: &Anomaly) -> Result<(), WriteError> {
        self.define(record::ANOMALY, anomaly, |_, _| Ok(()))
    }

    /// Writes a chunk, which says that nothing else happened up to `until`.
    pub fn flush(&mut self, until: Nanos) -> Result<(), WriteError> {
        self.write_chunk(until, false)
    }

    /// Closes the trace at `end`. Only [`open_segment`](Self::open_segment) may follow, for
    /// example after the sink has moved on to another file.
    pub fn close(&mut self, end: Nanos) -> Result<(), WriteError> {
        self.write_chunk(end, true)
    }

    /// The sink, which has been given whole chunks only.
    pub fn sink(&mut self) -> &mut W {
        &mut self.sink
    }

    /// The size of the trace so far.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// What the next chunk holds so far, before compression.
    pub fn pending_bytes(&self) -> usize {
        self.records.len() + self.columns.bytes()
    }

    /// The encoded size of this segment's definitions, which a reader must hold in memory.
    pub fn definition_bytes(&self) -> usize {
        self.defined.bytes()
    }

    fn define<Id>(
        &mut self,
        tag: u16,
        value: &impl bincode::Encode,
        assign_id: impl FnOnce(&mut Defined, usize) -> Result<Id, Fault>,
    ) -> Result<Id, WriteError> {
        let bytes = payload::encode(value)?;
        let id = assign_id(&mut self.defined, bytes.len())?;
        tagged::put(&mut self.records, tag, &bytes);
        self.flush_if_full()?;
        Ok(id)
    }

    fn flush_if_full(&mut self) -> Result<(), WriteError> {
        let full = self.columns.event_count() >= FULL_CHUNK_EVENTS
            || self.records.len() + self.columns.detail_bytes() >= FULL_CHUNK_BYTES;
        if full { self.flush(self.now) } else { Ok(()) }
    }

    fn write_chunk(&mut self, until: Nanos, closes_trace: bool) -> Result<(), WriteError> {
        let column_ends = match self.columns.event_count() {
            0 => Vec::new(),
            _ => self.columns.move_into(&mut self.records),
        };
        if closes_trace {
            tagged::put(&mut self.records, record::END, &[]);
        }
        self.now = self.now.max(until);
        let body = self.compressor.compress(&self.records, &column_ends)?;
        let mut chunk = Envelope {
            version: FORMAT_VERSION,
            segment: self.segment,
            sequence: self.sequence,
            start: self.chunk_start,
            end: self.now,
            compressed_bytes: body.len() as u32,
            plain_bytes: self.records.len() as u32,
            body_checksum: crc32fast::hash(&body),
        }
        .to_bytes();
        // One write, so that a killed recorder leaves whole chunks.
        chunk.extend_from_slice(&body);
        self.sink.write_all(&chunk)?;
        self.sink.flush()?;
        self.bytes_written += chunk.len() as u64;
        self.sequence = self.sequence.wrapping_add(1);
        self.chunk_start = self.now;
        self.records.clear();
        Ok(())
    }
}
