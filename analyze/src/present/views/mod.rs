//! What each view says, as a page that [`render`](super::render) writes in any format.

pub mod diff;
pub mod dump;
pub mod findings;
pub mod histogram;
pub mod info;
pub mod longest;
pub mod path;
pub mod processes;
pub mod report;
pub mod spans;
pub mod stacks;
pub mod summary;
pub mod threads;
pub mod top;
pub mod what_if;
pub mod why;
