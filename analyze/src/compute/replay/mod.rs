//! What-if: plays a recording again with some waits or steps shortened.
//!
//! Each thread becomes a [`script`] of runs and pauses. [`timers`] says which pauses go by a clock,
//! and [`holds`] adds the dependencies that no wake-up shows. The [`player`] runs the scripts on
//! simulated CPUs, and [`bottleneck`] follows the critical path of the outcome. [`doubts`] marks what
//! the trace cannot prove, and [`range`] plays the scripts again for each.

mod bottleneck;
mod cpus;
mod crowding;
pub mod doubt;
mod doubts;
mod holds;
mod player;
pub mod predict;
mod range;
mod removal;
mod script;
mod timers;
