//! Watches the joined events for a stall that is to make the flight recorder write a dump.

mod alarm;
mod frames;
mod idle_sites;
mod places;
mod requests;
mod sockets;
#[cfg(test)]
mod tests;
mod thread;
mod wait;
mod watcher;

pub use alarm::Firing;
pub use watcher::Watcher;
