//! The first stage: eBPF programs, perf events or a `perf.data`, as one ordered stream of records.
//!
//! Both live captures get forks, exits, mappings and stacks through perf's rings. They differ in
//! what writes the switches and wake-ups, and in what chooses the waits that get a stack.

pub mod backlog;
mod collector;
mod ebpf;
mod hotplug;
pub mod import;
pub mod order;
mod perf;
pub mod perf_record;
mod rate_limit;
mod reader;
pub mod targets;
pub mod tracepoint;
mod tracer;
pub mod verdicts;
mod window;

pub use perf::{Breakpoint, try_counter};
#[cfg(fuzzing)]
pub use perf::{Keep, Parser, RingKind, Switches};
pub use reader::{Reading, SourceReader};
pub use targets::{Selection, Task};
pub use tracer::{Coverage, Marks, SocketCalls, Tracer};
pub use window::Window;
