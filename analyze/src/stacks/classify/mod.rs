//! Says why a stack waits, and which of its frames show that. The rules are `offtrace-reasons`.

pub mod classifier;
pub mod key_frames;
pub mod reasons;
pub mod roles;
#[cfg(test)]
mod tests;
mod text;
