//! Asks what a wait's waker, or its lock's holder, was doing meanwhile, and so on to the head of the chain.
//!
//! At any instant each blocked thread points at the thread that it waits for. That makes a forest,
//! and a wait's time goes to the root of its tree. A [`sweep`] keeps the forest while it goes back
//! through a segment, and so finds every head exactly, in near-linear time. The way there is only
//! shown for the largest waits, and a [`walk`] finds it.

pub mod chains;
mod forest;
mod handovers;
mod link_cut;
mod slices;
pub mod step;
mod sweep;
pub mod tree;
mod walk;
