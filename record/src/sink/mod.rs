//! The last stage: triggers, segments, and the files that they go to.

mod dumps;
mod file;
mod flight;
mod ledger;
pub mod opening;
mod segments;
mod series;
mod store;
#[cfg(test)]
mod tests;
pub mod triggers;

pub use dumps::{Dump, Occasion};
pub use file::Destination;
pub use segments::{Break, Segments};
pub use store::Store;

/// What a trace's header says wrote it.
pub const WRITER: &str = concat!("offtrace-record ", env!("CARGO_PKG_VERSION"));
