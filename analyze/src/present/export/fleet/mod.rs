//! Partitioned tables of many dumps: where their files go, what each of two overlapping dumps
//! adds, and the tables beside the waits.

pub mod dataset;
pub mod entry;
pub mod overlap;
pub mod settings;
pub mod tables;
mod trim;
