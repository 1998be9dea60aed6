//! This process's memory, and the limits on it.

use rustix::process::{Resource, getrlimit};

/// The lower of `ulimit -v` and `ulimit -d`, if either is set.
pub fn limit_bytes() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|limit| getrlimit(limit).current).min()
}

/// Gives the kernel the free pages inside the heaps. By itself glibc gives back only their ends.
pub fn return_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
