//! One trace that can be read at any place, any number of times.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use offtrace_format::{Chunk, Fault, Item, ReadError, Reader, SegmentExtent, Text};

use super::stream::Stream;
use crate::base::error::Error;
use crate::base::spool::Spool;

const COPY_BLOCK_BYTES: u64 = 64 << 10;
/// Beyond this many, damaged stretches are only counted.
const MAX_DAMAGE_LISTED: usize = 100;

pub struct TraceFile {
    pub name: Text,
    pub preamble_bytes: u64,
    store: Store,
    /// Where it lies in its store. What a recorder appends later is never seen.
    bytes: Range<u64>,
}

enum Store {
    /// Opened for each reading, because a folder can hold more traces than may be open at once.
    File(PathBuf),
    /// A copy of a pipe, or of what a gzip file unpacks to.
    Spool(Arc<Spool>),
}

/// A stretch of a file that cannot be read.
#[derive(Clone, Debug)]
pub struct Damage {
    pub path: Text,
    pub offset: u64,
    pub skipped_bytes: u64,
    pub fault: Fault,
}

/// What is wrong with the files, as opposed to the threads in them.
#[derive(Clone, Debug, Default)]
pub struct FileFlaws {
    /// Those that do not end with a closing record.
    pub unclosed: Vec<Text>,
    pub damage: Vec<Damage>,
    pub damaged_stretches: u64,
    pub skipped_bytes: u64,
    /// Those with text in front, and its length. Nothing is lost by that.
    pub preambles: Vec<(Text, u64)>,
}

impl FileFlaws {
    pub fn are_complete(&self) -> bool {
        self.unclosed.is_empty() && self.damaged_stretches == 0
    }

    pub fn add_damage(&mut self, damage: Damage) {
        self.damaged_stretches += 1;
        self.skipped_bytes += damage.skipped_bytes;
        self.damage.extend((self.damage.len() < MAX_DAMAGE_LISTED).then_some(damage));
    }

    pub fn add_preamble(&mut self, name: &Text, bytes: u64) {
        self.preambles.extend((bytes > 0).then(|| (name.clone(), bytes)));
    }
}

impl TraceFile {
    pub fn new(stream: Stream, spool: &Arc<Spool>) -> Result<Self, Error> {
        let Stream { name, mut bytes, preamble_bytes, plain_file } = stream;
        let failed = |source| Error::Open { path: name.clone(), source };
        if let Some(path) = plain_file {
            let bytes = preamble_bytes..fs::metadata(&path).map_err(failed)?.len();
            return Ok(Self { name, preamble_bytes, store: Store::File(path), bytes });
        }
        let mut stored = spool.append(&[])?;
        loop {
            let mut block = Vec::new();
            bytes.by_ref().take(COPY_BLOCK_BYTES).read_to_end(&mut block).map_err(failed)?;
            // What is no trace may have no end.
            if stored.is_empty()
                && let Err(source @ ReadError::Foreign(_)) = Reader::new(&block[..]).read()
            {
                return Err(Error::Read { path: name, source });
            } else if block.is_empty() {
                let store = Store::Spool(spool.clone());
                return Ok(Self { name, preamble_bytes, store, bytes: stored });
            }
            stored.end = spool.append(&block)?.end;
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.bytes.end.saturating_sub(self.bytes.start)
    }

    pub fn open_at(&self, offset: u64) -> Result<Cursor<'_>, Error> {
        let file = match &self.store {
            Store::File(path) => Some(File::open(path)),
            Store::Spool(_) => None,
        };
        let file =
            file.transpose().map_err(|source| Error::Open { path: self.name.clone(), source });
        Ok(Cursor { trace: self, file: file?, offset })
    }

    pub fn segments(&self) -> Result<Vec<SegmentExtent>, Error> {
        offtrace_format::index(self.open_at(0)?).map_err(|error| self.error(error.into()))
    }

    /// Fails unless some part of it can be read.
    pub fn check(&self) -> Result<(), Error> {
        let mut reader = Reader::new(self.open_at(0)?);
        while let Some(Item::Damage(_)) = reader.read().map_err(|source| self.error(source))? {}
        Ok(())
    }

    /// Hands out the chunks of one segment, up to the damage that it returns.
    pub fn read_segment(
        &self,
        bytes: &Range<u64>,
        take: impl FnMut(Box<Chunk>) -> ControlFlow<()>,
    ) -> Result<Option<Damage>, Error> {
        self.read_segment_with(bytes, Reader::read, take)
    }

    /// The same, with another way to get the next piece from the reader.
    pub fn read_segment_with<'a>(
        &'a self,
        bytes: &Range<u64>,
        mut read: impl FnMut(&mut Reader<Cursor<'a>>) -> Result<Option<Item>, ReadError>,
        mut take: impl FnMut(Box<Chunk>) -> ControlFlow<()>,
    ) -> Result<Option<Damage>, Error> {
        let mut reader = Reader::new(self.open_at(bytes.start)?);
        while bytes.start + reader.offset() < bytes.end {
            let offset = bytes.start + reader.offset();
            let fault = match read(&mut reader) {
                Ok(Some(Item::Chunk(chunk))) => match take(chunk) {
                    ControlFlow::Continue(()) => continue,
                    ControlFlow::Break(()) => break,
                },
                Ok(Some(Item::Damage(damage))) => damage.fault,
                Err(ReadError::Unreadable(fault)) => fault,
                Err(source) => return Err(self.error(source)),
                Ok(_) => return Err(Error::Changed(self.name.clone())),
            };
            let (path, skipped_bytes) = (self.name.clone(), bytes.end - offset);
            let offset = self.preamble_bytes + offset;
            return Ok(Some(Damage { path, offset, skipped_bytes, fault }));
        }
        Ok(None)
    }

    fn error(&self, source: ReadError) -> Error {
        Error::Read { path: self.name.clone(), source }
    }
}

pub struct Cursor<'a> {
    trace: &'a TraceFile,
    file: Option<File>,
    offset: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.trace.size_bytes().saturating_sub(self.offset);
        let wanted = left.min(buffer.len() as u64) as usize;
        let (buffer, at) = (&mut buffer[..wanted], self.trace.bytes.start + self.offset);
        let count = match (&mut self.file, &self.trace.store) {
            (Some(file), _) => file.seek(SeekFrom::Start(at)).and_then(|_| file.read(buffer))?,
            (None, Store::Spool(spool)) => spool.read_at(at, buffer)?,
            (None, Store::File(_)) => 0,
        };
        self.offset += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(step) => self.trace.size_bytes().saturating_add_signed(step),
            SeekFrom::Current(step) => self.offset.saturating_add_signed(step),
        };
        Ok(self.offset)
    }
}
