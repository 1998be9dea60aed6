//! Says why a stack waits, and which of its frames show that.

pub mod classifier;
mod event_loops;
mod hidden_tasks;
mod idle_places;
pub mod key_frames;
mod patterns;
mod probed_stacks;
pub mod reasons;
mod refinements;
pub mod roles;
mod rules;
#[cfg(test)]
mod tests;
