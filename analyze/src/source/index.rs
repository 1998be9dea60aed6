//! Sorts the segments of all inputs into recordings.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use indexmap::IndexSet;
use offtrace_format::{Header, Nanos, ReadError, SegmentExtent};

use super::file::{FileFlaws, TraceFile};
use super::stream::{self, Stream};
use crate::base::error::{Error, path_text};
use crate::base::ids::{List, RecordingIx};
use crate::base::interval::Interval;
use crate::base::limits;
use crate::query::options::Input;

#[derive(Default)]
pub struct Source {
    /// The parts of a recording follow each other.
    pub files: Vec<Arc<TraceFile>>,
    pub recordings: List<RecordingIx, RecordingIndex>,
    /// Those that the index shows. Reading a segment can find more.
    pub flaws: FileFlaws,
    pub repeated_segments: u64,
    /// Those that come after later ones, and are left out.
    pub misplaced_segments: u64,
    /// The bytes of all headers.
    pub text_bytes: usize,
}

pub struct RecordingIndex {
    /// That of its first segment.
    pub header: Header,
    /// In time order, and never empty.
    pub segments: Vec<SegmentEntry>,
}

#[derive(Clone)]
pub struct SegmentEntry {
    pub file: Arc<TraceFile>,
    pub extent: SegmentExtent,
}

/// Segments of one file that follow each other without a gap, and so share a recording.
struct Run {
    header: Header,
    extents: Vec<SegmentExtent>,
}

impl Source {
    pub fn open(inputs: &[Input]) -> Result<Self, Error> {
        if inputs.iter().filter(|input| **input == Input::Stdin).count() > 1 {
            return Err(Error::Usage("standard input can be read only once; give `-` once".into()));
        }
        let (mut source, mut ids, mut files) = (Self::default(), IndexSet::new(), Vec::new());
        for file in open_files(inputs)? {
            let runs = source.find_runs(&file)?;
            let Run { header, .. } =
                runs.first().ok_or_else(|| Error::Changed(file.name.clone()))?;
            source.flaws.add_preamble(&file.name, file.preamble_bytes);
            files.push(((ids.insert_full(header.recording).0, header.segment), file, runs));
        }
        files.sort_by_key(|(order, ..)| *order);

        let mut begun = IndexSet::new();
        for (_, file, runs) in files {
            let file = Arc::new(file);
            for Run { header, extents } in runs {
                let (id, count) = (header.recording, extents.len() as u64);
                if begun.insert(id) {
                    source.recordings.push(RecordingIndex { header, segments: Vec::new() });
                } else if begun.last() != Some(&id) {
                    source.misplaced_segments += count;
                    continue;
                }
                let entry = |extent| SegmentEntry { file: file.clone(), extent };
                extents.into_iter().map(entry).for_each(|entry| source.place(entry));
            }
            source.files.push(file);
        }
        Ok(source)
    }

    /// Each with what is wrong with the files.
    pub fn by_recording(mut self) -> Vec<Self> {
        let recordings = self.recordings.values_mut().map(|recording| RecordingIndex {
            header: std::mem::take(&mut recording.header),
            segments: std::mem::take(&mut recording.segments),
        });
        let alone = |recording| Self {
            files: self.files.clone(),
            recordings: List::from_iter([recording]),
            flaws: self.flaws.clone(),
            ..self
        };
        recordings.map(alone).collect()
    }

    pub fn size_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.preamble_bytes + file.size_bytes()).sum()
    }

    /// Reads the header of each run. A segment whose header is damaged belongs to none.
    fn find_runs(&mut self, file: &TraceFile) -> Result<Vec<Run>, Error> {
        let extents = file.segments()?;
        let first_offset = extents.first().map_or(file.size_bytes(), |first| first.bytes.start);
        self.read_header(file, &(0..first_offset))?;
        let mut runs = Vec::<Run>::new();
        for extent in extents {
            let is_next = |last: &SegmentExtent| {
                last.bytes.end == extent.bytes.start && follows(last, &extent)
            };
            match runs.last_mut().filter(|run| run.extents.last().is_some_and(is_next)) {
                Some(run) => run.extents.push(extent),
                None => {
                    let header = self.read_header(file, &extent.bytes)?;
                    runs.extend(header.map(|header| Run { header, extents: vec![extent] }));
                }
            }
        }
        Ok(runs)
    }

    fn read_header(
        &mut self,
        file: &TraceFile,
        bytes: &Range<u64>,
    ) -> Result<Option<Header>, Error> {
        let mut header = None;
        let damage = file.read_segment(bytes, |chunk| {
            // The tracepoint formats are not needed again.
            header = chunk.header.map(|header| Header { tracepoints: Vec::new(), ..header });
            ControlFlow::Break(())
        })?;
        if let Some(damage) = damage {
            self.flaws.unclosed.extend((bytes.end == file.size_bytes()).then(|| file.name.clone()));
            self.flaws.add_damage(damage);
        }
        if let Some(Header { options, host, arch, kernel, writer, .. }) = &header {
            let options = options.iter().flat_map(|(name, value)| [name, value]);
            let texts = options.chain([host, arch, kernel, writer]);
            self.text_bytes += texts.map(|text| 128 + text.as_bytes().len()).sum::<usize>();
            limits::check_names(self.text_bytes)?;
        }
        Ok(header)
    }

    /// Adds a segment to the last recording, unless that has passed its time.
    fn place(&mut self, entry: SegmentEntry) {
        let Some(recording) = self.recordings.values_mut().next_back() else { return };
        let (segments, new) = (&mut recording.segments, &entry.extent);
        let position = segments.partition_point(|known| known.extent.start <= new.start);
        let is_last = position == segments.len();
        let Some(before) = segments[..position].last_mut() else {
            return if is_last { segments.push(entry) } else { self.misplaced_segments += 1 };
        };
        if (before.extent.number, before.extent.start) == (new.number, new.start) {
            self.repeated_segments += 1;
            // A copy that was taken later holds more.
            if is_last
                && new.plain_bytes > before.extent.plain_bytes
                && new.end >= before.extent.end
            {
                *before = entry;
            }
        } else if new.start < before.extent.end {
            self.repeated_segments += 1;
        } else if is_last {
            segments.push(entry);
        } else {
            self.misplaced_segments += 1;
        }
    }
}

impl RecordingIndex {
    pub fn interval(&self) -> Interval {
        let end = self.segments.last().map_or(Nanos::ZERO, |last| last.extent.end);
        Interval { start: self.header.start, end }
    }
}

/// Nothing is missing between the two.
pub fn follows(before: &SegmentExtent, after: &SegmentExtent) -> bool {
    (after.number, after.start) == (before.number.wrapping_add(1), before.end)
}

fn open_files(inputs: &[Input]) -> Result<Vec<TraceFile>, Error> {
    let (spool, mut files) = (Arc::default(), Vec::new());
    let open = |input: &Input| {
        let file = TraceFile::new(Stream::open(input)?, &spool)?;
        file.check().map(|()| file)
    };
    for input in inputs {
        let folder = match input {
            Input::Path(folder) if folder.is_dir() => folder,
            _ => {
                files.push(open(input)?);
                continue;
            }
        };
        let count_before = files.len();
        for file in stream::list(folder)?.iter().map(open) {
            match file {
                // A folder may hold other things too.
                Err(Error::Read { source: ReadError::Foreign(_) | ReadError::Empty, .. }) => {}
                file => files.push(file?),
            }
        }
        if files.len() == count_before {
            return Err(Error::NoTraces(path_text(folder)));
        }
    }
    Ok(files)
}
