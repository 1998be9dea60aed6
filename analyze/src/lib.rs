//! Answers "why was it waiting?" from offtrace traces, on any platform.
//!
//! Data flows one way, and each stage has a module:
//!
//! ```text
//! source -> ingest -> model -> stacks -> compute -> present
//! ```
//!
//! ```
//! use offtrace_analyze::{Query, ThreadSummary, View, Weight};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo.trace");
//! let mut query = Query::new(path);
//! query.filter.reasons = vec!["lock".parse()?];
//!
//! let mut folded = Vec::new();
//! query.write(&View::folded(Weight::OffCpu, false), &mut folded)?;
//! assert!(String::from_utf8(folded)?.contains("pthread_mutex_lock"));
//!
//! let (threads, _) = query.threads()?;
//! for thread in threads {
//!     let ThreadSummary { comm, waits, waited, mean_wait, max_wait, .. } = thread;
//!     println!("{comm}: {waits} lock waits, {waited} in all, mean {mean_wait}, longest {max_wait}");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod api;
mod base;
mod compute;
#[cfg(test)]
mod drawing;
mod ingest;
mod model;
mod present;
mod query;
mod source;
mod stacks;

pub use api::results::{Outcome, ThreadSummary};
pub use api::view::{Stacks, View};
pub use api::watch::DumpFolder;
pub use base::error::{Error, ParseError};
pub use base::progress::Progress;
pub use query::choices::{By, Export, Format, Metric, Weight};
pub use query::diff::{Diff, Verdict};
pub use query::moment::Moment;
pub use query::options::{Filter, Frames, Input, Query, StackOptions, SymbolOptions};
pub use query::path::CriticalPath;
pub use query::pattern::Pattern;
pub use query::reason::{Reason, ReasonRule};
pub use query::span::SpanId;
pub use query::wall_clock::WallClock;
pub use query::what_if::WhatIf;
