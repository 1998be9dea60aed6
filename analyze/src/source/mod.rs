//! The first stage: the inputs, and an index of their segments by time.

pub mod file;
pub mod index;
pub mod plan;
pub mod stream;
pub mod window;
