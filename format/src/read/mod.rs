//! The streaming reader.

mod columns;
mod index;
mod records;
mod sniff;
mod source;

use std::io::{self, Read};

use crate::wire::envelope::{ENVELOPE_BYTES, Envelope, MAGIC};
use crate::wire::limits::{MAX_CHUNK_BYTES, MAX_COMPRESSED_BYTES};
use crate::wire::references::Defined;
use crate::wire::tags::REQUIRED;
use crate::{Anomaly, Dictionary, Event, FORMAT_VERSION, Fault, Header, Nanos, ReadError};
use columns::TakeBatch;
pub use index::{SegmentExtent, index};
use source::Source;

/// A segment is held in memory until it is known that it can be skipped.
const MAX_SKIPPED_BYTES: usize = 48 << 20;

/// The next piece of a trace.
#[derive(Debug)]
pub enum Item {
    /// A chunk that passed every check.
    Chunk(Box<Chunk>),
    /// Bytes that were skipped. The next chunk, if any, opens a segment.
    Damage(Damage),
}

/// The content of one chunk. Every id in it is defined, here or earlier in its segment.
#[derive(Debug, Default)]
pub struct Chunk {
    /// The version that it was written in.
    pub format_version: u16,
    /// Present when the chunk opens a segment, which forgets all earlier definitions.
    pub header: Option<Header>,
    /// The time that it covers begins here.
    pub start: Nanos,
    /// The time that it covers ends here.
    pub end: Nanos,
    /// What it adds to the segment's dictionary.
    pub definitions: Dictionary,
    /// Its events, in time order.
    pub events: Vec<Event>,
    /// What it adds to the counts of anomalies.
    pub anomalies: Vec<Anomaly>,
    /// The writer finished here.
    pub closes_trace: bool,
}

/// A stretch of the file that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Where it begins.
    pub offset: u64,
    /// Its length.
    pub skipped_bytes: u64,
    /// What is wrong at `offset`.
    pub fault: Fault,
}

/// Reads a trace from any byte stream, holding one chunk at a time.
pub struct Reader<R> {
    source: Source<R>,
    /// The segment, sequence number and start of the chunk that would continue the last one.
    expected: Option<(u32, u32, Nanos)>,
    defined: Defined,
    any_chunk_read: bool,
    /// What to report if the file ends without one good chunk.
    verdict: Option<ReadError>,
}

/// Damage is skipped; everything else ends the reading.
enum Failure {
    Damage(Fault),
    Fatal(ReadError),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Damage(fault)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Fatal(error.into())
    }
}

fn skip_unknown(what: &'static str, tag: u16) -> Result<(), Failure> {
    match tag & REQUIRED {
        0 => Ok(()),
        _ => Err(Failure::Fatal(ReadError::UnknownRequired { what, tag })),
    }
}

impl<R: Read> Reader<R> {
    /// Reads from `source`, which needs no buffering.
    pub fn new(source: R) -> Self {
        Self {
            source: Source::new(source),
            expected: None,
            defined: Defined::default(),
            any_chunk_read: false,
            verdict: None,
        }
    }

    /// Returns the next piece, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Item>, ReadError> {
        self.read_item(None)
    }

    /// The same, but quicker: a chunk's events go to `take` a few at a time, and are not
    /// in the chunk that is returned. If damage is returned, those that `take` got are not valid.
    pub fn read_in_batches(
        &mut self,
        mut take: impl FnMut(&Chunk),
    ) -> Result<Option<Item>, ReadError> {
        self.read_item(Some(&mut take))
    }

    fn read_item(&mut self, take: TakeBatch) -> Result<Option<Item>, ReadError> {
        let offset = self.source.offset();
        if offset == 0 {
            self.check_identity()?;
        }
        if self.source.peek(1)?.is_empty() {
            return Ok(None);
        }
        match self.read_chunk(take) {
            Ok(chunk) => {
                self.any_chunk_read = true;
                Ok(Some(Item::Chunk(Box::new(chunk))))
            }
            Err(Failure::Fatal(error)) => Err(error),
            Err(Failure::Damage(fault)) => {
                self.expected = None;
                self.source.advance(1);
                self.source.skip_to_segment()?;
                if !self.any_chunk_read && self.source.peek(1)?.is_empty() {
                    return Err(self.verdict.take().unwrap_or(ReadError::Unreadable(fault)));
                }
                let skipped_bytes = self.source.offset() - offset;
                Ok(Some(Item::Damage(Damage { offset, skipped_bytes, fault })))
            }
        }
    }

    /// Moves on to the last segment of this recording that begins no later than `time`. What lies
    /// between has its checksums checked and is not decoded; it stops short of any damage.
    pub fn skip_to(&mut self, time: Nanos) -> Result<(), ReadError> {
        while let Some(expected) = self.expected
            && let Some((bytes, opening)) = self.rest_of_segment(expected, time)?
        {
            self.source.advance(bytes);
            self.expected = Some((opening.segment, 0, opening.start));
        }
        Ok(())
    }

    /// The bytes up to the next segment, and that segment's first envelope.
    fn rest_of_segment(
        &mut self,
        mut expected: (u32, u32, Nanos),
        time: Nanos,
    ) -> io::Result<Option<(usize, Envelope)>> {
        let mut at = 0;
        while at < MAX_SKIPPED_BYTES
            && let Some(envelope) =
                self.source.peek(at + ENVELOPE_BYTES)?.get(at..).and_then(Envelope::parse)
            && envelope.start <= time
            && envelope.version <= FORMAT_VERSION
            && envelope.compressed_bytes as usize <= MAX_COMPRESSED_BYTES
        {
            let place = (envelope.segment, envelope.sequence, envelope.start);
            if at > 0 && place == (expected.0.wrapping_add(1), 0, expected.2) {
                return Ok(Some((at, envelope)));
            }
            let body =
                at + ENVELOPE_BYTES..at + ENVELOPE_BYTES + envelope.compressed_bytes as usize;
            at = body.end;
            if place != expected
                || self.source.peek(at)?.get(body).map(crc32fast::hash)
                    != Some(envelope.body_checksum)
            {
                break;
            }
            expected = (envelope.segment, envelope.sequence.wrapping_add(1), envelope.end);
        }
        Ok(None)
    }

    /// How many bytes were read or skipped.
    pub fn offset(&self) -> u64 {
        self.source.offset()
    }

    fn check_identity(&mut self) -> Result<(), ReadError> {
        let head = self.source.peek(sniff::SNIFF_BYTES)?;
        // One wrong byte in the magic is damage; more, and this never was a trace.
        let wrong_bytes = head.iter().zip(MAGIC).filter(|&(&found, byte)| found != byte).count();
        if head.is_empty() {
            return Err(ReadError::Empty);
        } else if wrong_bytes > usize::from(head.len() >= ENVELOPE_BYTES) {
            return Err(ReadError::Foreign(sniff::describe(head)));
        }
        self.verdict = match Envelope::stated_version(head) {
            Some(version) => (version > FORMAT_VERSION).then_some(ReadError::NewerVersion(version)),
            None if head.starts_with(b"\x89OFFTRC\r") => {
                Some(ReadError::Foreign(sniff::describe(head)))
            }
            None => None,
        };
        Ok(())
    }

    fn read_chunk(&mut self, take: TakeBatch) -> Result<Chunk, Failure> {
        let envelope = self.read_envelope()?;
        let total_bytes = ENVELOPE_BYTES + envelope.compressed_bytes as usize;
        let body = self.source.peek(total_bytes)?.get(ENVELOPE_BYTES..total_bytes);
        let body = body.ok_or(Fault::Cut)?;
        if crc32fast::hash(body) != envelope.body_checksum {
            return Err(Fault::Checksum.into());
        }
        let plain = zstd::bulk::decompress(body, envelope.plain_bytes as usize)
            .ok()
            .filter(|plain| plain.len() == envelope.plain_bytes as usize)
            .ok_or(Fault::Malformed("the compressed data"))?;

        if envelope.sequence == 0 {
            self.defined = Defined::default();
        }
        let chunk = records::decode(&envelope, &plain, &mut self.defined, take)?;
        self.source.advance(total_bytes);
        self.expected = (!chunk.closes_trace)
            .then(|| (envelope.segment, envelope.sequence.wrapping_add(1), envelope.end));
        Ok(chunk)
    }

    fn read_envelope(&mut self) -> Result<Envelope, Failure> {
        let bytes = self.source.peek(ENVELOPE_BYTES)?;
        if bytes.len() < ENVELOPE_BYTES {
            return Err(Fault::Cut.into());
        }
        let envelope = Envelope::parse(bytes).ok_or(Fault::Checksum)?;
        let place = (envelope.segment, envelope.sequence, envelope.start);
        if envelope.version > FORMAT_VERSION {
            Err(Failure::Fatal(ReadError::NewerVersion(envelope.version)))
        } else if envelope.version == 0 {
            Err(Fault::Malformed("the format version").into())
        } else if envelope.compressed_bytes as usize > MAX_COMPRESSED_BYTES
            || envelope.plain_bytes as usize > MAX_CHUNK_BYTES
        {
            Err(Fault::TooLarge("the size of a chunk").into())
        } else if envelope.sequence != 0 && self.expected != Some(place) {
            Err(Fault::OutOfSequence.into())
        } else {
            Ok(envelope)
        }
    }
}
