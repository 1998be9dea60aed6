//! The second source: threads that read from `/proc` what no perf record tells.
//!
//! They never stop or signal a target, which would make the target's system calls return early.

mod cgroup_mount;
mod file_locks;
mod freezer;
mod holders;
mod inspector;
mod lock_word;
mod prober;
mod quotas;
mod runtime;
mod sockets;
mod system_call;
mod thread_state;

pub use inspector::{Inspector, ProcInspector};
pub use prober::{Prober, Request};
pub use sockets::SocketProber;
pub use thread_state::Reach;
