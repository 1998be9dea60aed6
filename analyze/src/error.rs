//! Why an analysis fails.

use std::io;

use offtrace_format::{ReadError, Text};

/// The analyzer's failures. Each prints as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An input cannot be opened.
    #[error("cannot open {path}: {source}; {}", open_cure(source))]
    Open {
        /// Its path.
        path: Text,
        /// The cause.
        source: io::Error,
    },
    /// An input is no trace, or none that this release can read.
    #[error("{path}: {source}")]
    Read {
        /// Its path.
        path: Text,
        /// The cause.
        source: ReadError,
    },
    /// A folder was given that holds no trace.
    #[error("{0} is a folder without traces; name a file that `record` wrote")]
    NoTraces(Text),
    /// A folder for symbols does not exist.
    #[error("{0} is not a folder; check --debug-dir and --sysroot")]
    NoFolder(Text),
    /// The filters leave nothing.
    #[error("{0}")]
    NoMatch(String),
    /// The trace lacks what the view needs.
    #[error("{0}")]
    NotRecorded(&'static str),
    /// The query contradicts itself.
    #[error("{0}")]
    Usage(String),
    /// The inputs hold more than the analyzer keeps in memory.
    #[error("the input has more than {limit} {what}; analyze fewer or shorter traces at a time")]
    TooLarge {
        /// What there is too much of.
        what: &'static str,
        /// The limit.
        limit: usize,
    },
    /// The result cannot be written.
    #[error("cannot write the result: {0}")]
    Write(#[from] io::Error),
}

fn open_cure(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "a trace is private to its owner, so use `sudo chown`",
        _ => "name a trace that `record` wrote",
    }
}

pub(crate) fn path_text(path: &std::path::Path) -> Text {
    Text::new(path.as_os_str().as_encoded_bytes())
}
