//! The limits on this process's memory.

use rustix::process::{Resource, getrlimit};

/// The lower of `ulimit -v` and `ulimit -d`, if either is set.
pub fn limit_bytes() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|limit| getrlimit(limit).current).min()
}
