//! Sums of time by thread and stack, and the views that are made from sums alone.

pub mod diff;
pub mod flame;
pub mod holders;
pub mod lines;
pub mod profile;
pub mod quality;
pub mod top;
