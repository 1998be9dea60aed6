//! The second stage: turns the events of one segment into slices of its threads' time.
//!
//! It needs no other segment, so segments are ingested in parallel. Its threads, outsiders and
//! stacks are numbered within the segment, until the model translates them.

pub mod clues;
pub mod counts;
pub mod events;
pub mod machine;
pub mod output;
pub mod read;
pub mod slice;
pub mod threads;
