//! The fifth stage: pure functions from the model and one selection to typed results.
//!
//! A view that needs sums reads one of the [`profiles`]. One that needs single waits is a
//! [`Reducer`](common::analysis::Reducer) over the segments.

pub mod causes;
pub mod common;
pub mod findings;
pub mod gate;
pub mod path;
pub mod profiles;
pub mod replay;
pub mod requests;
pub mod spans;
pub mod summary;
pub mod tables;
pub mod timeline;
pub mod why;
