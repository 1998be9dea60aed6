//! When the recording ends, as all threads see it.

use std::sync::atomic::{AtomicU64, Ordering};

use offtrace_format::Nanos;

#[derive(Debug)]
pub struct Window {
    end_ns: AtomicU64,
}

impl Default for Window {
    fn default() -> Self {
        Self { end_ns: u64::MAX.into() }
    }
}

impl Window {
    /// The earliest end that was asked for holds.
    pub fn close_at(&self, end: Nanos) {
        self.end_ns.fetch_min(end.0, Ordering::SeqCst);
    }

    pub fn end(&self) -> Nanos {
        Nanos(self.end_ns.load(Ordering::SeqCst))
    }
}
