//! Makes a shortage of memory an error like any other, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::console::OWN_FAILURE;

#[global_allocator]
static ALLOCATOR: ExitWhenExhausted = ExitWhenExhausted;

struct ExitWhenExhausted;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for ExitWhenExhausted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same for both.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The trace is left as after SIGKILL: whole up to its last chunk.
#[inline]
fn or_exit(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let message =
            b"record: out of memory; raise `ulimit -v`; what was written can be analyzed\n";
        let _ = rustix::io::write(rustix::stdio::stderr(), message);
        signal_hook::low_level::exit(OWN_FAILURE.into());
    }
    block
}

/// Once it has freed one large block, as that of the kernel's types, glibc would keep twice as much
/// free memory in every thread's heap.
pub fn keep_little_spare() {
    #[cfg(target_env = "gnu")]
    for parameter in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        const SPARE_BYTES: libc::c_int = 2 << 20;
        // SAFETY: it only sets a parameter, before any other thread exists.
        unsafe { libc::mallopt(parameter, SPARE_BYTES) };
    }
}

/// glibc reserves 64 MiB of address space for each thread's heap, which would use a limit up.
pub fn suit_to_limit() {
    #[cfg(target_env = "gnu")]
    if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
        // SAFETY: it only sets a parameter, before any other thread exists.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
