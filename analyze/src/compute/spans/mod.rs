//! Spans: the requests that a program serves, and what sets the slow ones apart.
//!
//! [`find`] gets them from sockets and from [`marks`], or else takes the [`busy`] periods between
//! [`idle`] waits.
//! [`groups`] sums them up, and [`excess`] compares the slowest with the usual ones.

mod busy;
pub mod excess;
pub mod find;
pub mod groups;
mod idle;
mod marks;
pub mod span;
mod teams;
