//! Other programs' formats.

pub mod parquet;
pub mod perfetto;
pub mod perfview;
pub mod pprof;
