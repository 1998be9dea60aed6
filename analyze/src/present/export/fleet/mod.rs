//! Partitioned tables of many dumps: where their files go, and the tables beside the waits.

pub mod dataset;
pub mod tables;
