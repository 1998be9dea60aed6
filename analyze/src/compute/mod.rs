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
pub mod histogram;
pub mod holders;
pub mod lines;
pub mod longest;
pub mod objects;
pub mod path;
pub mod pools;
pub mod processes;
pub mod profile;
pub mod quality;
pub mod selection;
pub mod summary;
pub mod threads;
pub mod timeline;
pub mod top;
pub mod why;
