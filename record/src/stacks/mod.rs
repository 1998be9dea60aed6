//! The fourth stage: gives each wait and each sample its stack, with the names that it needs.

pub mod builder;
pub mod intern;
pub mod readings;
mod sites;
pub mod thread_stacks;
pub mod unwind;
pub mod waits;
