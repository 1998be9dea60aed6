//! The third stage: the one table of threads and processes, and what their records tell of them.

pub mod connections;
pub mod counts;
mod descriptors;
mod freezer;
pub mod holders;
pub mod kernel_locks;
pub mod lifecycle;
pub mod load_rounds;
mod locks;
pub mod long_waits;
pub mod output;
pub mod outsiders;
pub mod refresh;
pub mod scope;
pub mod stated;
pub mod table;
pub mod task_rounds;
pub mod tcp;
pub mod throttling;
pub mod turn;
