//! What every stage uses.

pub mod error;
pub mod ids;
pub mod interval;
pub mod limits;
pub mod parallel;
pub mod progress;
pub mod spool;
pub mod words;
