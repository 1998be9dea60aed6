//! The trace format of offtrace: its schema, a streaming [`Writer`] and a streaming [`Reader`].
//!
//! A trace is a row of self-contained segments, each a row of checksummed chunks. `docs/format.md`
//! specifies the bytes.
//!
//! ```
//! use offtrace_format::*;
//!
//! let mut writer = Writer::new(Vec::new(), &Header::default())?;
//! let event = Event { time: Nanos(5), cpu: Cpu(0), tid: Tid(42), kind: EventKind::SwitchIn };
//! writer.event(&event)?;
//! writer.close(Nanos(9))?;
//!
//! let mut reader = Reader::new(writer.sink().as_slice());
//! let Some(Item::Chunk(chunk)) = reader.read()? else { panic!("one chunk was written") };
//! assert_eq!(chunk.events, [event]);
//! assert!(chunk.closes_trace);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod error;
mod read;
mod schema;
mod wire;
mod write;

pub use error::{Fault, ReadError, WriteError};
pub use read::{Chunk, Damage, Item, Reader, SegmentExtent, index};
pub use schema::*;
pub use wire::envelope::MAGIC;
pub use wire::limits::{MAX_STACK_FRAMES, MAX_TEXT_BYTES};
pub use write::Writer;

/// The format version that this crate writes, and the newest that it reads.
pub const FORMAT_VERSION: u16 = 2;
