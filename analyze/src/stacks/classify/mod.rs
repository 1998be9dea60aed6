//! Says why a stack waits, and which of its frames show that.

pub mod classifier;
pub mod key_frames;
pub mod reasons;
mod rules;
#[cfg(test)]
mod tests;
