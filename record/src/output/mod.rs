//! The last stage: segments, and the file that they go to.

mod file;
mod roster;
mod segments;

pub use file::Destination;
pub use segments::Segments;
