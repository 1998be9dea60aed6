//! What each view says, as a page that [`render`](super::render) writes in any format.

pub mod clocks;
pub mod commands;
pub mod diff;
pub mod dump;
pub mod findings;
pub mod gate;
pub mod histogram;
pub mod info;
pub mod longest;
pub mod parts;
pub mod path;
pub mod processes;
pub mod programs;
pub mod report;
pub mod spans;
pub mod stacks;
pub mod summary;
pub mod tasks;
pub mod threads;
pub mod top;
pub mod what_if;
pub mod why;
