//! Joins the ordered records into events: a switch with its stack, a thread with its process.

mod counts;
mod descriptors;
mod freezer;
mod holders;
mod joiner;
mod lifecycle;
mod lock_waits;
mod locks;
mod lookups;
mod output;
mod outsiders;
mod readings;
mod scope;
mod sites;
mod sockets;
mod stacks;
mod switches;
mod tasks;
#[cfg(test)]
mod tests;
mod throttling;
mod turn;

pub use counts::COUNTER_INTERVAL;
pub use joiner::Joiner;
pub use scope::{Admit, Scope};
