//! The first stage: perf events, their ring buffers, and the thread that drains them.

mod attach;
mod backlog;
mod counters;
mod drain;
mod events;
mod governor;
mod intake;
mod parse;
mod rings;
mod sources;
mod targets;

pub use attach::Attacher;
pub use backlog::Backlog;
pub use counters::{Groups, try_out as try_counter};
pub use drain::{Drain, Window};
pub use events::EventFactory;
pub use parse::{Bytes, Parsed, REGISTER_MASK, call_chain, side_record, stack_copy};
pub use rings::Rings;
pub use sources::Sources;
pub use targets::{Selection, Task};
#[cfg(fuzzing)]
pub use {parse::Parser, rings::Lane};
