//! The last stage: segments, and the file that they go to.

mod dumps;
mod file;
mod segments;
mod series;
mod store;
#[cfg(test)]
mod tests;
mod thread_states;

pub use dumps::{Dump, Occasion};
pub use file::Destination;
pub use segments::{Break, Segments};
pub use store::Store;
pub use thread_states::ThreadStates;

/// What a trace's header says wrote it.
pub const WRITER: &str = concat!("offtrace-record ", env!("CARGO_PKG_VERSION"));
