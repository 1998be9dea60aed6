//! The second stage: all that is read from `/proc`, from a target's memory and from its files.
//!
//! It never stops or signals a target, which would make the target's system calls return early.
//! Later stages ask through [`Request`], and the answers join the stream as records.

mod blockers;
pub mod breakpoints;
mod cgroup_mount;
pub mod code;
mod descriptor_index;
mod devices;
mod file_locks;
mod freezer;
mod holders;
mod inspector;
mod load;
mod lock_word;
mod prober;
mod quotas;
mod request;
pub mod runtime;
pub mod runtimes;
mod schedule;
mod searcher;
mod sockets;
mod system_call;
mod tasks;
mod thread_state;

pub use inspector::{Inspector, ProcInspector};
pub use request::{
    AwaitedSocket, BlockedThread, LoadQuestion, Need, Question, Reach, Request, TaskQuestion,
};
pub use schedule::{RequestSender, Scheduler, SchedulerSettings};
pub use sockets::open_sockets;
