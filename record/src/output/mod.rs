//! The last stage: segments, and the file that they go to.

mod file;
mod roster;
mod segments;
mod series;
mod store;

pub use file::Destination;
pub use segments::{Break, Segments};
pub use store::Store;
