//! Waits that never end, and what stops or kills a process. Each detector is one file.

pub mod deadlock;
pub mod killed;
pub mod lookup;
pub mod quiet;
pub mod stopped;
pub mod story;
pub mod stuck;
pub mod stuck_tasks;
