//! Turns the inputs into a list of traces in which the parts of a recording follow each other.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use indexmap::IndexSet;
use offtrace_format::{Item, Nanos, ReadError, Reader, RecordingId, Text};

use super::progress::{Counted, Progress};
use crate::error::path_text;
use crate::{Error, Input};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

type Stream = Box<dyn Read + Send>;

pub struct Trace {
    pub name: Text,
    /// `None` is standard input.
    path: Option<PathBuf>,
    /// Unlike a pipe, it can be closed until its turn comes.
    is_regular: bool,
    /// It was found in a folder, which may hold other things too.
    is_optional: bool,
    reader: Option<Reader<Stream>>,
    /// What was read to learn its place, last first.
    peeked: Vec<Item>,
    progress: Progress,
}

pub fn in_order(inputs: &[Input], progress: &Progress) -> Result<Vec<Trace>, Error> {
    if inputs.iter().filter(|input| **input == Input::Stdin).count() > 1 {
        return Err(Error::Usage("standard input can be read only once; give `-` once".into()));
    }
    let mut recordings = IndexSet::new();
    let mut placed = Vec::new();
    for input in inputs {
        let count_before = placed.len();
        for mut trace in list(input, progress)? {
            let (recording, segment) = match trace.place() {
                Err(Error::Read { source: ReadError::Foreign(_) | ReadError::Empty, .. })
                    if trace.is_optional =>
                {
                    continue;
                }
                result => result?,
            };
            let size = trace.path.as_ref().and_then(|path| fs::metadata(path).ok());
            progress.expect(size.map_or(0, |found| found.len()));
            placed.push((recordings.insert_full(recording).0, segment, trace));
        }
        if let (Input::Path(folder), true) = (input, placed.len() == count_before) {
            return Err(Error::NoTraces(path_text(folder)));
        }
    }
    placed.sort_by_key(|&(recording, segment, _)| (recording, segment));
    Ok(placed.into_iter().map(|(.., trace)| trace).collect())
}

fn list(input: &Input, progress: &Progress) -> Result<Vec<Trace>, Error> {
    let trace = |path: Option<&Path>, is_optional| Trace {
        name: path.map_or("standard input".into(), path_text),
        path: path.map(Path::to_owned),
        is_regular: path.is_some_and(Path::is_file),
        is_optional,
        reader: None,
        peeked: Vec::new(),
        progress: progress.clone(),
    };
    Ok(match input {
        Input::Stdin => vec![trace(None, false)],
        Input::Path(folder) if folder.is_dir() => {
            let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let entries =
                entries.map_err(|source| Error::Open { path: path_text(folder), source })?;
            let mut paths: Vec<PathBuf> = entries.iter().map(fs::DirEntry::path).collect();
            // What `record` set aside is not part of the set.
            paths.retain(|path| path.is_file() && path.extension().is_none_or(|end| end != "old"));
            paths.sort();
            paths.iter().map(|path| trace(Some(path), true)).collect()
        }
        Input::Path(path) => vec![trace(Some(path), false)],
    })
}

impl Trace {
    pub fn next_item(&mut self) -> Result<Option<Item>, Error> {
        match self.peeked.pop() {
            Some(item) => Ok(Some(item)),
            None => self.read(self.progress.clone()),
        }
    }

    pub fn skip_to(&mut self, time: Nanos) -> Result<(), Error> {
        let result = self.reader.as_mut().map_or(Ok(()), |reader| reader.skip_to(time));
        result.map_err(|source| Error::Read { path: self.name.clone(), source })
    }

    pub fn offset(&self) -> u64 {
        self.reader.as_ref().map_or(0, Reader::offset)
    }

    /// The recording and segment that it begins with.
    fn place(&mut self) -> Result<(RecordingId, u32), Error> {
        let mut place = None;
        // Damage at the start is followed by a segment, or by more damage.
        while place.is_none()
            && self.peeked.len() < 64
            && let Some(item) = self.read(Progress::default())?
        {
            if let Item::Chunk(chunk) = &item {
                place = chunk.header.as_ref().map(|header| (header.recording, header.segment));
            }
            self.peeked.insert(0, item);
        }
        if self.is_regular {
            (self.reader, self.peeked) = (None, Vec::new());
        }
        Ok(place.unwrap_or_default())
    }

    fn read(&mut self, progress: Progress) -> Result<Option<Item>, Error> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                let stream = self.open(progress);
                let failed = |source| Error::Open { path: self.name.clone(), source };
                self.reader.insert(Reader::new(stream.map_err(failed)?))
            }
        };
        reader.read().map_err(|source| Error::Read { path: self.name.clone(), source })
    }

    fn open(&self, progress: Progress) -> io::Result<Stream> {
        let mut stream: Stream = match &self.path {
            Some(path) => Box::new(Counted(File::open(path)?, progress)),
            None => Box::new(io::stdin()),
        };
        let mut head = Vec::new();
        stream.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut head)?;
        let is_gzipped = head == GZIP_MAGIC;
        let whole = Cursor::new(head).chain(stream);
        Ok(if is_gzipped {
            Box::new(UpToCut(Some(MultiGzDecoder::new(whole))))
        } else {
            Box::new(whole)
        })
    }
}

/// A gzip file that was cut or damaged holds a trace that was cut, which is readable.
struct UpToCut<R>(Option<R>);

impl<R: Read> Read for UpToCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |stream| stream.read(buffer)) {
            // Not the system's error, and so the decoder's.
            Err(error) if error.raw_os_error().is_none() => {
                self.0 = None;
                Ok(0)
            }
            result => result,
        }
    }
}
