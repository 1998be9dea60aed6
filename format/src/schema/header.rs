//! What a segment says about the recording as a whole.

use std::fmt;

use bincode::{Decode, Encode};

use super::{Nanos, Text};

/// Random bytes that all parts of one recording share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct RecordingId(pub [u8; 16]);

impl fmt::Display for RecordingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Opens every segment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Header {
    /// The recording that the segment belongs to.
    pub recording: RecordingId,
    /// The segment's place in the recording, from 0.
    pub segment: u32,
    /// When the segment begins.
    pub start: Nanos,
    /// The wall clock at `start`, since 1970 in UTC.
    pub start_unix: Nanos,
    /// The host's name.
    pub host: Text,
    /// The architecture, as `uname -m` prints it.
    pub arch: Text,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: Text,
    /// The number of online CPUs.
    pub cpus: u32,
    /// The name and version of the program that wrote the trace.
    pub writer: Text,
    /// The settings in force, by name.
    pub options: Vec<(Text, Text)>,
    /// The `format` file of each tracepoint, by name.
    pub tracepoints: Vec<(Text, Text)>,
}

impl Header {
    /// The value of one of the `options`.
    pub fn option(&self, name: &str) -> Option<&Text> {
        let (_, value) = self.options.iter().find(|(key, _)| key.as_bytes() == name.as_bytes())?;
        Some(value)
    }
}

/// Something irregular that the recorder met. Counts of one name add up over a trace.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Anomaly {
    /// What happened, in `snake_case`.
    pub name: Text,
    /// How often, since the last record of this name.
    pub count: u64,
}
