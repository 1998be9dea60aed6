//! The layouts of the tracepoints, which differ from kernel to kernel.

mod clue;
mod format_file;
mod switch;
mod waking;

pub use clue::{Clue, ClueLayout, ClueSource, TimerFunctions};
pub use format_file::FormatError;
pub use switch::SwitchLayout;
pub use waking::WakingLayout;

#[cfg(test)]
mod tests;
