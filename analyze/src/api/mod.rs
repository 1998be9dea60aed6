//! The released facade: runs the stages for each view.

mod checks;
mod compare;
mod dump;
mod open;
mod report;
pub mod results;
mod run;
mod stacks;
mod tables;
pub mod view;
