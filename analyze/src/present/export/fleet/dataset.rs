//! The files of the tables: `TABLE/date=DATE/host=HOST/RECORDING-FROM-UNTIL.parquet`.
//!
//! The names are all the state there is. That of the waits is given last, and says that this time
//! of this recording is in all three tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use offtrace_format::{Header, Nanos, Text};

use crate::base::error::{Error, path_text};
use crate::base::interval::Interval;
use crate::base::words::wall_clock;

/// Spelled out, so many bytes still fit in a file name.
const MAX_HOST_BYTES: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Findings,
    Spans,
    Waits,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Findings, Self::Spans, Self::Waits];

    pub fn name(self) -> &'static str {
        ["findings", "spans", "waits"][self as usize]
    }
}

/// A time of one recording.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub header: &'a Header,
    pub time: Interval,
}

pub struct Dataset {
    folder: PathBuf,
    /// The starts and ends of the pieces of each recording.
    pieces: BTreeMap<String, BTreeSet<(Nanos, Nanos)>>,
    /// Two runs at once would add the same rows twice.
    _lock: fs::File,
}

impl Dataset {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let lock = fs::create_dir_all(folder).and_then(|()| fs::File::create(folder.join(".lock")));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(naming(folder))?;
        let mut dataset = Self { folder: folder.to_owned(), pieces: BTreeMap::new(), _lock: lock };
        for table in Table::ALL.into_iter().rev() {
            let root = folder.join(table.name());
            fs::create_dir_all(&root).map_err(naming(&root))?;
            for entry in walkdir::WalkDir::new(&root) {
                let entry = entry.map_err(|error| naming(&root)(error.into()))?;
                let Some((recording, time)) = entry.file_name().to_str().and_then(parse_name)
                else {
                    continue;
                };
                let pieces = dataset.pieces.entry(recording.to_owned()).or_default();
                if table == Table::Waits {
                    pieces.insert(time);
                } else if !pieces.contains(&time) {
                    // An interrupted run left it.
                    fs::remove_file(entry.path()).map_err(naming(entry.path()))?;
                }
            }
        }
        Ok(dataset)
    }

    /// What of a time the tables lack. The dumps of one flight recorder overlap.
    pub fn missing(&self, header: &Header, time: Interval) -> Vec<Interval> {
        let (mut gaps, mut since) = (Vec::new(), time.start);
        for &(start, end) in self.pieces.get(&header.recording.to_string()).into_iter().flatten() {
            gaps.push(Interval { start: since, end: start }.within(time));
            since = since.max(end);
        }
        gaps.push(Interval { start: since, end: time.end });
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// A reader never sees half a file, and a trace that fails on the way adds none.
    pub fn add(
        &mut self,
        Piece { header, time }: Piece,
        mut write: impl FnMut(Table, &mut dyn Write) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut files = Vec::new();
        for table in Table::ALL {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
            let mut file = builder.tempfile_in(&self.folder).map_err(naming(&self.folder))?;
            let mut out = BufWriter::new(file.as_file_mut());
            write(table, &mut out)?;
            out.flush()?;
            drop(out);
            files.push((table, file));
        }
        let moment = wall_clock(header.start_unix + (time.start - header.start), 0);
        let (date, host) = (moment.split('T').next().unwrap_or_default(), partition(&header.host));
        let name = format!("{}-{}-{}.parquet", header.recording, time.start.0, time.end.0);
        for (table, file) in files {
            let folder = self.folder.join(format!("{}/date={date}/host={host}", table.name()));
            let placed =
                fs::create_dir_all(&folder).and_then(|()| Ok(file.persist(folder.join(&name))?));
            placed.map_err(naming(&folder))?;
        }
        self.pieces.entry(header.recording.to_string()).or_default().insert((time.start, time.end));
        Ok(())
    }
}

fn parse_name(name: &str) -> Option<(&str, (Nanos, Nanos))> {
    let (recording, time) = name.strip_suffix(".parquet")?.split_once('-')?;
    let (start, end) = time.split_once('-')?;
    (recording.len() == 32)
        .then_some((recording, (Nanos(start.parse().ok()?), Nanos(end.parse().ok()?))))
}

/// As Hive spells a value, which its readers undo.
fn partition(host: &Text) -> String {
    let spell = |byte: u8| match byte {
        b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'.' | b'-' | b'_' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    let host = host.to_utf8();
    let end = (0..=MAX_HOST_BYTES.min(host.len())).rfind(|&end| host.is_char_boundary(end));
    match host[..end.unwrap_or(0)].bytes().map(spell).collect::<String>() {
        empty if empty.is_empty() => "__HIVE_DEFAULT_PARTITION__".into(),
        name => name,
    }
}

fn naming(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let message = format!("{}: {error}; choose another folder with -o", path_text(path));
        io::Error::new(error.kind(), message).into()
    }
}
