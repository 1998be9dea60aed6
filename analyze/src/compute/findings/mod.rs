//! What went wrong, worst first.
//!
//! A [`scan`] sorts the stalls into classes and follows a sample of each to the heads of their
//! chains. The detectors are in four folders: of [`requests`], of [`threads`], of [`hangs`] and of a
//! command's [`steps`]. Findings with one cause are ranked as one, and
//! [`last_steps`] takes each from the end of its chain to what can be fixed.

mod class;
pub mod diagnosis;
mod explain;
pub mod finding;
pub mod hangs;
mod last_steps;
mod loops;
mod rank;
mod requests;
pub mod scan;
mod stall_totals;
mod steps;
mod threads;
mod throttling;
pub mod trigger;
mod triggered;
