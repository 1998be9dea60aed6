//! Perf events and their rings: all of the perf capture, and the stacks and tasks of the eBPF one.

mod attach;
pub mod counters;
mod events;
mod parse;
mod reader;
mod ring_set;
mod rings;
mod sampling;
mod system_calls;
mod tracepoints;
mod uprobes;
mod wakers;

pub use attach::{Attached, Attacher};
pub use counters::try_out as try_counter;
pub use events::EventFactory;
#[cfg(fuzzing)]
pub use parse::{Keep, Parser};
pub use parse::{RingKind, Switches};
pub use ring_set::PerfRings;
pub use rings::{RingSizes, Rings};
pub use system_calls::SystemCallHooks;
pub use tracepoints::Tracepoints;
pub use uprobes::Breakpoint;
