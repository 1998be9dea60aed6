//! Bytes. Text from a trace is made harmless here, in each format's own way.

pub mod csv;
pub mod difference;
pub mod flamegraph;
pub mod folded;
pub mod html;
pub mod json;
pub mod markup;
pub mod page;
pub mod text;
