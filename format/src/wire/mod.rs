//! The byte layout that the writer and the reader share.

pub mod envelope;
pub mod limits;
pub mod payload;
pub mod recent;
pub mod references;
pub mod tagged;
pub mod tags;
pub mod varint;
