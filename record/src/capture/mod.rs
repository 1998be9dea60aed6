//! The first stage: eBPF programs or perf events, their rings, and the thread that drains them.
//!
//! Both captures get forks, exits, mappings and stacks through perf's rings. They differ in what
//! writes the switches and wake-ups, and in what chooses the waits that get a stack.

mod collector;
mod deep_waits;
mod drain;
mod ebpf;
mod perf;
pub mod probes;
mod rate_limit;
mod runtime_waits;
mod targets;
mod tracer;
mod window;

pub use perf::try_counter;
#[cfg(fuzzing)]
pub use perf::{Keep, Parser, RingKind, Switches};
pub use targets::{Selection, Task};
pub use tracer::{Coverage, Outlets, Tracer};
pub use window::Window;
