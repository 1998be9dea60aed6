//! The third stage: the one account of the inputs that every view reads.
//!
//! Building it reads each segment once. It keeps the threads, the stacks, totals by thread and
//! stack, and the slices that cross from one segment to the next. A view that needs single waits
//! has the segments loaded again, a few at a time.

pub mod build;
pub mod catalog;
mod command_lines;
pub mod descriptors;
pub mod dictionary;
pub mod estimate;
pub mod retries;
pub mod segment;
pub mod signals;
pub mod sockets;
pub mod stitch;
pub mod store;
pub mod totals;
pub mod workers;
