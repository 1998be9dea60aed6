//! Who or what a thread was waiting for at one instant. Paths, findings, holders and `why`
//! all ask here.
//!
//! An instant `t` means the nanosecond before `t`, because every question looks back in time.

pub mod behaviour;
pub mod chain;
pub mod context;
mod cpus;
pub mod dependencies;
pub mod locks;
pub mod segment_causes;
mod silent_releases;
pub mod standstill;
pub mod timelines;
pub mod wakeups;
