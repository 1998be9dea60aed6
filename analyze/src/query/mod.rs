//! What is asked: the public types that every stage reads.

pub mod choices;
pub mod diff;
pub mod moment;
pub mod options;
pub mod path;
pub mod pattern;
pub mod reason;
pub mod span;
pub mod wall_clock;
pub mod what_if;
