//! Says why a stack waits, and which of its frames show that.

pub mod classifier;
mod event_loops;
mod hidden_tasks;
pub mod key_frames;
mod patterns;
pub mod reasons;
mod refinements;
mod rules;
#[cfg(test)]
mod tests;
