//! What this process is allowed to do.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::cpus;

const URGENT_NICENESS: i32 = -15;

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(capability))
}

/// For its rings and events, with room to spare. The usual hard limit is 4096.
const DESCRIPTORS_PER_CPU: u64 = 64;

/// Raises the soft limit on descriptors to the hard one, and that where the CPUs need more and
/// the privilege allows it. Returns the limit as it was.
pub fn raise_descriptor_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    // With the old limit, attaching falls back to fewer descriptors.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let needed = cpus::present().map_or(0, |cpus| cpus.len() as u64 * DESCRIPTORS_PER_CPU);
    if limit.maximum.is_some_and(|maximum| maximum < needed) {
        let _ =
            setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum: Some(needed) });
    }
    limit
}

/// For a thread that must get a CPU on a saturated host. Without the privilege, it copes.
pub fn raise_thread_priority() {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), URGENT_NICENESS);
}
