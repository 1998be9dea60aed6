//! What the tables remember of a dump, so that a later export can do without the dump itself.

use bincode::{Decode, Encode};
use offtrace_format::{Nanos, Tid};

use crate::base::interval::Interval;
use crate::base::words::wall_clock;

/// Changes with the types below.
const MAGIC: &[u8] = b"offtrace export 1\n";
const MAX_BYTES: usize = 1 << 30;
/// Spelled out, so many bytes still fit in a file name.
const MAX_HOST_BYTES: usize = 80;

/// A time of one recording. It names the files that hold it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct DumpName {
    pub recording: String,
    pub start: Nanos,
    pub end: Nanos,
}

#[derive(Encode, Decode)]
pub struct DumpEntry {
    pub name: DumpName,
    pub host: String,
    pub trace: String,
    /// As a JSON object.
    pub labels: Option<String>,
    pub start_unix: Nanos,
    /// The filters and stack options that it was exported with.
    pub settings: String,
    /// Its file was cut or damaged, so a better copy may come.
    pub is_damaged: bool,
    /// It is not damaged, and has lost no time.
    pub is_whole: bool,
    /// As its summary has them.
    pub findings: Vec<FindingEntry>,
}

#[derive(Encode, Decode)]
pub struct FindingEntry {
    pub kind: String,
    pub text: String,
    pub cost: Nanos,
    pub count: u64,
    pub longest: StallEntry,
    pub stalls: Vec<StallEntry>,
    /// The names of the threads that stalled.
    pub comms: Vec<(Tid, String)>,
    pub cause_tid: Option<u64>,
    /// Its `comm`, `stack`, `object`, `cgroup`, `peer`, `device` and `pod`.
    pub cause_texts: [Option<String>; 7],
    pub is_triggered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StallEntry {
    pub tid: Tid,
    pub time: Interval,
}

impl DumpName {
    pub fn new(recording: impl ToString, Interval { start, end }: Interval) -> Self {
        Self { recording: recording.to_string(), start, end }
    }

    pub fn parse(stem: &str) -> Option<Self> {
        let (recording, time) = stem.split_once('-').filter(|(id, _)| id.len() == 32)?;
        let (start, end) = time.split_once('-')?;
        let (start, end) = (Nanos(start.parse().ok()?), Nanos(end.parse().ok()?));
        Some(Self { recording: recording.to_owned(), start, end })
    }

    pub fn stem(&self) -> String {
        format!("{}-{}-{}", self.recording, self.start.0, self.end.0)
    }

    pub fn time(&self) -> Interval {
        Interval { start: self.start, end: self.end }
    }

    /// A stall can go on from one to the other.
    pub fn touches(&self, other: &Self) -> bool {
        self.recording == other.recording && self.start <= other.end && other.start <= self.end
    }
}

impl DumpEntry {
    pub fn to_bytes(&self) -> std::io::Result<Vec<u8>> {
        let body = bincode::encode_to_vec(self, bincode::config::standard());
        Ok([MAGIC, &body.map_err(std::io::Error::other)?].concat())
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let config = bincode::config::standard().with_limit::<MAX_BYTES>();
        Some(bincode::decode_from_slice(bytes.strip_prefix(MAGIC)?, config).ok()?.0)
    }

    /// Where its file lies in each table.
    pub fn file_name(&self) -> String {
        let moment = wall_clock(self.start_unix, 0);
        let date = moment.split('T').next().unwrap_or_default();
        format!("date={date}/host={}/{}.parquet", partition(&self.host), self.name.stem())
    }

    pub fn unix_time(&self, time: Nanos) -> Nanos {
        self.start_unix + (time - self.name.start)
    }
}

/// As Hive spells a value, which its readers undo.
fn partition(host: &str) -> String {
    let spell = |byte: u8| match byte {
        b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'.' | b'-' | b'_' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    let end = (0..=MAX_HOST_BYTES.min(host.len())).rfind(|&end| host.is_char_boundary(end));
    match host[..end.unwrap_or(0)].bytes().map(spell).collect::<String>() {
        empty if empty.is_empty() => "__HIVE_DEFAULT_PARTITION__".into(),
        name => name,
    }
}
