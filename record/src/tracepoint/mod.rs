//! The layouts of the scheduler's tracepoints, which differ from kernel to kernel.

mod format_file;
mod switch;
mod waking;

pub use format_file::FormatError;
pub use switch::SwitchLayout;
pub use waking::WakingLayout;

#[cfg(test)]
mod tests;
