//! Finds the segments of a trace by their envelopes, without reading the bodies.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use super::source::Source;
use crate::Nanos;
use crate::wire::envelope::{ENVELOPE_BYTES, Envelope};

/// Where one segment lies, in its file and in time. A [`Reader`](crate::Reader) can start at it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentExtent {
    /// Its bytes, with any damage up to the next segment.
    pub bytes: Range<u64>,
    /// Its place in its recording, from 0.
    pub number: u32,
    /// When it begins.
    pub start: Nanos,
    /// When it ends, unless reading finds one of its bodies damaged.
    pub end: Nanos,
    /// The size of its bodies, decompressed.
    pub plain_bytes: u64,
}

/// Lists the segments of a trace in the order of the file.
pub fn index(mut trace: impl Read + Seek) -> io::Result<Vec<SegmentExtent>> {
    let size_bytes = trace.seek(SeekFrom::End(0))?;
    let mut extents = Vec::new();
    let mut offset = next_segment(&mut trace, 0)?;
    while let Some(opening) = envelope_at(&mut trace, offset)? {
        let mut extent = SegmentExtent {
            bytes: offset..size_bytes,
            number: opening.segment,
            start: opening.start,
            end: opening.start,
            plain_bytes: 0,
        };
        let (mut next, mut sequence, mut last_offset) = (Some(opening), 0, offset);
        while let Some(chunk) = next
            && (chunk.segment, chunk.sequence, chunk.start) == (extent.number, sequence, extent.end)
            && let body_end = offset + ENVELOPE_BYTES as u64 + u64::from(chunk.compressed_bytes)
            && body_end <= size_bytes
        {
            extent.end = chunk.end.max(chunk.start);
            extent.plain_bytes += u64::from(chunk.plain_bytes);
            (last_offset, offset, sequence) = (offset, body_end, sequence.wrapping_add(1));
            next = envelope_at(&mut trace, offset)?;
        }
        let is_followed = offset > last_offset && next.is_some_and(|chunk| chunk.sequence == 0);
        if !is_followed && offset < size_bytes {
            // If bytes are missing from the last body, the next segment begins inside it.
            offset = next_segment(&mut trace, last_offset + 1)?;
        }
        extent.bytes.end = offset;
        extents.push(extent);
    }
    Ok(extents)
}

fn envelope_at(trace: &mut (impl Read + Seek), offset: u64) -> io::Result<Option<Envelope>> {
    let mut bytes = [0; ENVELOPE_BYTES];
    trace.seek(SeekFrom::Start(offset))?;
    match trace.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        result => result.map(|()| Envelope::parse(&bytes)),
    }
}

/// The end of the file if there is none.
fn next_segment(trace: &mut (impl Read + Seek), from: u64) -> io::Result<u64> {
    trace.seek(SeekFrom::Start(from))?;
    let mut source = Source::new(trace);
    source.skip_to_segment()?;
    Ok(from + source.offset())
}
