//! Other programs' formats.

pub mod firefox;
pub mod fleet;
pub mod parquet;
mod parquet_file;
pub mod perfetto;
pub mod perfview;
pub mod pprof;
pub mod prometheus;
pub mod speedscope;
