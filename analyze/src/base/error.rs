//! Why an analysis fails.

use std::io;

use offtrace_format::{ReadError, Text};

/// The analyzer's failures. Each prints as one line.
#[derive(Debug, thiserror::Error)]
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
    /// A prediction from this trace would mean nothing.
    #[error("no prediction can be made from this trace: {0}")]
    Unpredictable(String),
    /// A fleet's tables hold a trace under other filters.
    #[error(
        "the tables hold this trace with {settings}; export it to another folder, or delete waits/{file} first"
    )]
    ExportedOtherwise {
        /// The filters and stack options of that export.
        settings: String,
        /// Its file in each table.
        file: String,
    },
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
    /// What does not fit in memory cannot be kept in the temporary folder.
    #[error("cannot write to the temporary folder {folder}: {source}; set TMPDIR to another")]
    TemporaryFolder {
        /// Its path.
        folder: Text,
        /// The cause.
        source: io::Error,
    },
    /// An input was replaced between two readings.
    #[error("{0} changed while it was being read; analyze a copy")]
    Changed(Text),
    /// A thread of the analysis panicked, or could not be started.
    #[error("a thread of the analysis failed ({0}), so there is no result; please report this")]
    Crashed(String),
}

/// A value that was typed cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

fn open_cure(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "a trace is private to its owner, so use `sudo chown`",
        _ => "name a trace that `record` wrote",
    }
}

pub fn path_text(path: &std::path::Path) -> Text {
    Text::new(path.as_os_str().as_encoded_bytes())
}
