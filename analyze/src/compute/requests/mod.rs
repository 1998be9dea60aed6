//! Requests, as socket calls show them: who asked, how long the answer took, and where that time went.
//!
//! The [`tracker`] reads the calls in time order. [`turns`] cuts each connection into requests, and a
//! [`ledger`] divides each served one into parts, with the help of the threads' [`clocks`]. [`services`]
//! sums them up by address.

mod attribution;
mod call_pool;
pub mod clocks;
mod connection;
pub mod directory;
mod handshake;
pub mod joins;
mod ledger;
pub mod request;
pub mod sequences;
pub mod services;
pub mod slow;
pub mod suffering;
pub mod tracker;
pub mod turns;
