//! The third source: the records of a `perf.data`.

pub mod container;
pub mod coverage;
pub mod decode;
pub mod description;
pub mod scan;
pub mod strays;
