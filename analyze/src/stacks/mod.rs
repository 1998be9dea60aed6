//! The fourth stage: names the frames of each stack and gives it a reason, once, when first needed.

pub mod classify;
pub mod symbolize;
