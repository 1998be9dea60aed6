//! What can go wrong with a trace.

use std::io;

use crate::FORMAT_VERSION;

/// Why a trace cannot be read, or read any further.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The source failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// There is not a single byte.
    #[error("the file is empty; `record` writes a trace")]
    Empty,
    /// The bytes are something else.
    #[error("not an offtrace trace: it looks like {0}")]
    Foreign(&'static str),
    /// A later release wrote the trace.
    #[error(
        "the trace has format version {0}, and this release reads up to version {FORMAT_VERSION}; \
         upgrade offtrace"
    )]
    NewerVersion(u16),
    /// A later release wrote something that must not be skipped.
    #[error(
        "the trace needs {what} {tag:#06x}, which this release does not know; upgrade offtrace"
    )]
    UnknownRequired {
        /// "record" or "column".
        what: &'static str,
        /// Its tag.
        tag: u16,
    },
    /// It is a trace, but no segment of it can be opened.
    #[error("no part of the trace is readable: {0}; copy it from the host again")]
    Unreadable(Fault),
}

/// What is wrong with one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The file ends inside the chunk.
    #[error("the file ends inside a chunk")]
    Cut,
    /// The bytes are not the ones that were written.
    #[error("a checksum does not match")]
    Checksum,
    /// The chunk does not follow the one before it.
    #[error("a chunk is missing")]
    OutOfSequence,
    /// The named quantity is above its limit.
    #[error("{0} is above the format's limit")]
    TooLarge(&'static str),
    /// The checksums match, but the named part breaks the format.
    #[error("{0} is malformed")]
    Malformed(&'static str),
}

/// Why a trace cannot be written.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The sink failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// A reader would refuse what was handed to the writer.
    #[error("refused to write an unreadable trace: {0}")]
    Invalid(#[from] Fault),
}
