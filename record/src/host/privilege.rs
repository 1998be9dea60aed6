//! What this process is allowed to do.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

const URGENT_NICENESS: i32 = -15;

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(capability))
}

/// Raises the soft limit on descriptors to the hard one, and returns the limit as it was.
pub fn raise_descriptor_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    // With the old limit, attaching falls back to fewer descriptors.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}

/// For a thread that must get a CPU on a saturated host. Without the privilege, it copes.
pub fn raise_thread_priority() {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), URGENT_NICENESS);
}
