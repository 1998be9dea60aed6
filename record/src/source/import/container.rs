//! Reads the two layouts of a `perf.data`: a file with sections, and a stream from a pipe.
//!
//! The crate for this allocates whatever size a file states, and skips a pipe's tracepoint formats.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use zstd::stream::raw::{Decoder, Operation};

use crate::ImportError;
use crate::source::perf_record::Bytes;

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const RECORD_HEADER_BYTES: usize = 8;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_METADATA_BYTES: usize = 128 << 20;
const MAX_EVENTS: usize = 4096;
/// A real record has a time, and so takes a few bytes however well it is compressed.
const MAX_RECORDS_PER_BYTE: u64 = 16;

const RECORD_ATTR: u32 = 64;
const RECORD_TRACING_DATA: u32 = 66;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_AUXTRACE: u32 = 71;
const RECORD_FEATURE: u32 = 80;
const RECORD_COMPRESSED: u32 = 81;
const RECORD_COMPRESSED2: u32 = 83;

pub const FEATURE_TRACING_DATA: u64 = 1;
pub const FEATURE_BUILD_ID: u64 = 2;
const FEATURE_DIRECTORY: u64 = 24;
/// Those that `Description` reads. 129 is simpleperf's list of events.
const WANTED_FEATURES: [u64; 9] = [FEATURE_TRACING_DATA, FEATURE_BUILD_ID, 3, 4, 6, 7, 11, 29, 129];

/// What a recording says about itself.
#[derive(Default)]
pub struct Metadata {
    /// Each event's `perf_event_attr`, and its ids.
    pub events: Vec<(Vec<u8>, Vec<u8>)>,
    pub features: BTreeMap<u64, Vec<u8>>,
    size_bytes: usize,
}

pub struct Container {
    file: File,
    data: std::ops::Range<u64>,
    pub metadata: Metadata,
    /// The data ends inside a record.
    pub is_cut: bool,
}

impl Container {
    pub fn open(file: File) -> Result<Self, ImportError> {
        let size = file.metadata()?.len();
        let mut container = Self {
            file,
            data: PIPE_HEADER_BYTES..size,
            metadata: Metadata::default(),
            is_cut: false,
        };
        let head = container.section(0, size.min(FILE_HEADER_BYTES)).unwrap_or_default();
        match head.get(..8) {
            Some(b"PERFILE2") => {}
            Some(b"2ELIFREP") => {
                return Err(ImportError::Unsupported("it comes from a big-endian machine"));
            }
            _ => return Err(ImportError::NotPerfData),
        }
        if Bytes(&head[8..]).u64() == Some(PIPE_HEADER_BYTES) {
            container.read_from_stream()?;
        } else {
            container.read_sections(&head, size).ok_or(ImportError::Malformed("its header"))??;
        }
        Ok(container)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Calls `take` with every record, decompressed, in the order of the file.
    pub fn for_each_record<E: From<ImportError>>(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut decoder = Decoder::new().map_err(ImportError::from)?;
        let (mut plain, mut block) = (Vec::new(), vec![0; 128 << 10]);
        let mut records_left = 0;
        self.is_cut = self.for_each_stored(|kind, record, _| {
            let body = &record[RECORD_HEADER_BYTES..];
            let mut packed = match kind {
                RECORD_COMPRESSED => body,
                RECORD_COMPRESSED2 => {
                    sized(body).ok_or(ImportError::Malformed("a compressed record"))?
                }
                _ => return take(record),
            };
            records_left += MAX_RECORDS_PER_BYTE * record.len() as u64;
            // All compressed records are one stream, and a record inside can span two of them.
            loop {
                let step = decoder.run_on_buffers(packed, &mut block);
                let step = step.map_err(|_| ImportError::Malformed("a compressed record"))?;
                packed = &packed[step.bytes_read..];
                plain.extend_from_slice(&block[..step.bytes_written]);
                let mut rest = plain.as_slice();
                while let Some(record) =
                    rest.first_chunk().and_then(|head| rest.get(..parse_header(head).1))
                {
                    if record.len() < RECORD_HEADER_BYTES {
                        return Err(ImportError::Malformed("a compressed record").into());
                    }
                    records_left = records_left.checked_sub(1).ok_or(ImportError::Unsupported(
                        "it unpacks to more records than a recording can",
                    ))?;
                    take(record)?;
                    rest = &rest[record.len()..];
                }
                plain.drain(..plain.len() - rest.len());
                if packed.is_empty() && step.bytes_written < block.len() {
                    return Ok(());
                }
            }
        })?;
        Ok(())
    }

    /// `take` also gets the place of the data that follows a record. Returns whether the last is cut.
    fn for_each_stored<E: From<ImportError>>(
        &self,
        mut take: impl FnMut(u32, &[u8], (u64, u64)) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut reader = BufReader::with_capacity(256 << 10, &self.file);
        let mut offset =
            reader.seek(SeekFrom::Start(self.data.start)).map_err(ImportError::from)?;
        let mut record = Vec::new();
        while offset < self.data.end {
            let mut head = [0; RECORD_HEADER_BYTES];
            let result = reader.read_exact(&mut head).and_then(|()| {
                record.clear();
                record.extend(head);
                record.resize(parse_header(&head).1.max(RECORD_HEADER_BYTES), 0);
                reader.read_exact(&mut record[RECORD_HEADER_BYTES..])
            });
            match result {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(true),
                result => result.map_err(ImportError::from)?,
            }
            let (kind, size) = parse_header(&head);
            let mut body = Bytes(&record[RECORD_HEADER_BYTES..]);
            let attached = match kind {
                _ if size < RECORD_HEADER_BYTES => None,
                RECORD_TRACING_DATA => body.u32().map(u64::from),
                RECORD_AUXTRACE => body.u64().filter(|&size| size < self.data.end),
                _ => Some(0),
            };
            let attached = attached.ok_or(ImportError::Malformed("a record"))?;
            take(kind, &record, (offset + size as u64, attached))?;
            reader.seek_relative(attached.cast_signed()).map_err(ImportError::from)?;
            offset += size as u64 + attached;
        }
        Ok(false)
    }

    fn read_from_stream(&mut self) -> Result<(), ImportError> {
        let mut metadata = Metadata::default();
        self.for_each_stored(|kind, record, (offset, size)| {
            let malformed = || ImportError::Malformed("its header");
            let mut body = Bytes(&record[RECORD_HEADER_BYTES..]);
            match kind {
                RECORD_ATTR => {
                    let size = Bytes(body.0).skip(4).and_then(Bytes::u32).ok_or_else(malformed)?;
                    let attr = body.take(size as usize).ok_or_else(malformed)?;
                    metadata.add_event(attr.to_vec(), body.0.to_vec())
                }
                RECORD_TRACING_DATA => metadata.add_feature(
                    FEATURE_TRACING_DATA,
                    &self.section(offset, size).ok_or_else(malformed)?,
                ),
                RECORD_BUILD_ID => metadata.add_feature(FEATURE_BUILD_ID, record),
                RECORD_FEATURE => metadata.add_feature(body.u64().ok_or_else(malformed)?, body.0),
                _ => Ok(()),
            }
        })?;
        self.metadata = metadata;
        Ok(())
    }

    fn read_sections(&mut self, head: &[u8], file_size: u64) -> Option<Result<(), ImportError>> {
        let mut head = Bytes(head.get(16..)?);
        let entry_bytes = usize::try_from(head.u64()?).ok().filter(|&bytes| bytes > 16)?;
        let mut metadata = Metadata::default();
        for entry in self.section(head.u64()?, head.u64()?)?.chunks_exact(entry_bytes) {
            let (attr, ids) = entry.split_at(entry_bytes - 16);
            let mut ids = Bytes(ids);
            metadata.add_event(attr.to_vec(), self.section(ids.u64()?, ids.u64()?)?).ok()?;
        }
        let (start, size) = (head.u64().filter(|&start| start <= file_size)?, head.u64()?);
        // A perf that was killed has written neither the size nor the features.
        self.data = start..if size == 0 { file_size } else { start.checked_add(size)? };

        let flags = head.skip(16)?.take(32)?;
        let features =
            (0..256_u64).filter(|bit| size > 0 && flags[*bit as usize / 8] >> (bit % 8) & 1 == 1);
        for (position, feature) in (0..).zip(features) {
            if feature == FEATURE_DIRECTORY {
                return Some(Err(ImportError::Unsupported("it was recorded with --threads")));
            }
            let place =
                self.section(self.data.end.saturating_add(16 * position), 16).unwrap_or_default();
            let mut place = Bytes(&place);
            if WANTED_FEATURES.contains(&feature)
                && let Some(bytes) =
                    place.u64().and_then(|offset| self.section(offset, place.u64()?))
            {
                metadata.add_feature(feature, &bytes).ok()?;
            }
        }
        self.metadata = metadata;
        Some(Ok(()))
    }

    fn section(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let is_there = offset.checked_add(size)? <= self.file.metadata().ok()?.len();
        let mut bytes = (is_there && size <= MAX_SECTION_BYTES).then(|| vec![0; size as usize])?;
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

impl Metadata {
    fn add_event(&mut self, attr: Vec<u8>, ids: Vec<u8>) -> Result<(), ImportError> {
        self.charge(attr.len() + ids.len() + MAX_METADATA_BYTES / MAX_EVENTS)?;
        self.events.push((attr, ids));
        Ok(())
    }

    fn add_feature(&mut self, feature: u64, bytes: &[u8]) -> Result<(), ImportError> {
        if WANTED_FEATURES.contains(&feature) {
            self.charge(bytes.len())?;
            self.features.entry(feature).or_default().extend_from_slice(bytes);
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<(), ImportError> {
        self.size_bytes += bytes;
        if self.size_bytes > MAX_METADATA_BYTES {
            Err(ImportError::Unsupported("its header is too large"))
        } else {
            Ok(())
        }
    }
}

/// The type and the size.
fn parse_header(head: &[u8; RECORD_HEADER_BYTES]) -> (u32, usize) {
    let [a, b, c, d, _, _, low, high] = *head;
    (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([low, high]).into())
}

fn sized(body: &[u8]) -> Option<&[u8]> {
    let mut body = Bytes(body);
    let size = usize::try_from(body.u64()?).ok()?;
    body.take(size)
}
