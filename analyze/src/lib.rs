//! Answers "why was it waiting?" from offtrace traces, on any platform.
//!
//! Data flows one way, in one pass, and each stage has a module:
//!
//! ```text
//! input -> timeline -> symbolize -> classify -> estimate -> filter -> aggregate -> view -> render, or export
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

mod aggregate;
mod analysis;
mod classify;
mod error;
mod estimate;
mod export;
mod filter;
mod index;
mod input;
mod query;
mod render;
mod symbolize;
mod timeline;
mod view;

pub use classify::Reason;
pub use error::Error;
pub use export::Export;
pub use input::Progress;
pub use query::{
    Filter, Frames, Input, ParseError, Pattern, Query, ReasonRule, StackOptions, SymbolOptions,
};
pub use render::Format;
pub use view::{By, Diff, Outcome, ThreadSummary, View, Weight};
