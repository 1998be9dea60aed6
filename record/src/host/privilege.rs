//! What this process is allowed to do.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::Error;

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(capability))
}

/// Says why `perf_event_open` answered `EACCES` or `EPERM`.
pub fn explain_refusal(source: io::Error) -> Error {
    let paranoid = super::sysctl("kernel/perf_event_paranoid").unwrap_or(2);
    // Debian's level 3 accepts nothing less, and CAP_PERFMON (38) came with Linux 5.8.
    let needs_admin = paranoid > 2 || super::sysctl("kernel/cap_last_cap").is_some_and(|n| n < 38);
    if has(CapabilitySet::SYS_ADMIN) || (!needs_admin && has(CapabilitySet::PERFMON)) {
        return Error::Forbidden(source);
    }
    let capability = if needs_admin { "CAP_SYS_ADMIN" } else { "CAP_PERFMON" };
    Error::Unprivileged { capability, paranoid }
}

/// Raises the soft limit on descriptors to the hard one, and returns the limit as it was.
pub fn raise_descriptor_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    // With the old limit, attaching falls back to fewer descriptors.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}
