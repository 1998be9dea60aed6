//! `diff --fail-above`: whether one set of runs is slower than another, if the traces can tell.

pub mod auto;
mod cpu_delay;
pub mod doubts;
pub mod figure;
pub mod judgement;
pub mod metrics;
