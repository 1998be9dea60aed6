//! What-if: plays a recording again with some waits shortened.
//!
//! Each thread becomes a [`script`] of runs and pauses. [`timers`] says which pauses go by a clock,
//! and [`holds`] adds the dependencies that no wake-up shows. The [`player`] runs the scripts on
//! simulated CPUs, and [`bottleneck`] follows the critical path of the outcome.

mod bottleneck;
mod cpus;
mod crowding;
mod holds;
mod player;
pub mod predict;
mod script;
mod timers;
