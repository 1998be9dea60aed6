//! The last stage: typed results become text, JSON, CSV, SVG, HTML and other programs' formats.
//!
//! It looks names up, and analyzes nothing.

pub mod export;
pub mod naming;
pub mod phrases;
pub mod render;
pub mod views;
pub mod warnings;
