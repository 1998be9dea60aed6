//! The fifth stage: pure functions from the model and one selection to typed results.
//!
//! A view that needs sums reads a [`profile`]. One that needs single waits is a
//! [`Reducer`](analysis::Reducer) over the segments.

pub mod activity;
pub mod analysis;
pub mod causes;
pub mod diff;
pub mod events;
pub mod findings;
pub mod flame;
pub mod gate;
pub mod histogram;
pub mod holders;
pub mod lines;
pub mod longest;
pub mod objects;
pub mod path;
mod percentiles;
pub mod pools;
pub mod processes;
pub mod profile;
pub mod quality;
pub mod replay;
pub mod selection;
pub mod spans;
pub mod summary;
pub mod threads;
pub mod timeline;
pub mod top;
pub mod trigger;
pub mod why;
