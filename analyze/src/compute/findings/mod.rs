//! What went wrong, worst first.
//!
//! A [`scan`] sorts the stalls into classes and follows a sample of each to the heads of their
//! chains. Then each class is judged by itself, and those with one cause are ranked as one.

mod class;
mod deadlock;
pub mod diagnosis;
mod explain;
pub mod finding;
mod judge;
mod loops;
mod rank;
pub mod scan;
mod tally;
mod throttling;
mod triggered;
