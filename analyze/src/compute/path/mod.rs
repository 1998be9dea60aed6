//! The critical path: at each instant, the one thread whose progress decided when a thread got on.

pub mod hosts;
pub mod jobs;
pub mod shares;
pub mod step;
pub mod subject;
pub mod walk;
