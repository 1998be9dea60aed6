//! The views that list single things: threads, processes, waits and events.

pub mod events;
pub mod histogram;
pub mod longest;
pub mod processes;
pub mod programs;
pub mod tasks;
pub mod threads;
