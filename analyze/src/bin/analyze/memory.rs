//! Turns a failed allocation into one clear line and a status, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

#[global_allocator]
static ALLOCATOR: Checked = Checked;

struct Checked;

// SAFETY: every call goes to `System` unchanged, and every result comes back unchanged.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks for.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `alloc`, and the block is one of `System`'s.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as for `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[allow(clippy::exit, reason = "an allocator cannot return an error")]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let message = "analyze: out of memory; give fewer traces, or narrow --from and --until\n";
        let _ = io::stderr().write_all(message.as_bytes());
        std::process::exit(crate::FAILED.into());
    }
    block
}
