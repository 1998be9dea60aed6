//! What each thread did when, in a bounded size however long the recording.
//!
//! The longest [`slices`] are kept exactly, and the rest are summed in a [`grid`] of columns.

pub mod axis;
pub mod grid;
pub mod heat_map;
pub mod paths;
pub mod slices;
pub mod tracks;
pub mod whole;
