//! Asks what a wait's waker was doing meanwhile, and so on to the head of the chain.
//!
//! At any instant each blocked thread points at the thread that will wake it. That makes a forest,
//! and a wait's time goes to the root of its tree. A [`sweep`] keeps the forest while it goes back
//! through a segment, and so finds every head exactly, in near-linear time. The way there is only
//! shown for the largest waits, and a [`walk`] finds it.

pub mod chains;
mod forest;
pub mod graph;
mod link_cut;
pub mod step;
mod sweep;
pub mod tree;
mod walk;
