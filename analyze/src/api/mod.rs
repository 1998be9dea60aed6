//! The public facade: runs the stages for each view.

mod checks;
mod compare;
mod dump;
mod fleet;
mod open;
mod path;
mod report;
pub mod results;
mod run;
mod spans;
mod stacks;
mod summary;
mod tables;
mod tasks;
pub mod view;
pub mod watch;
mod what_if;
