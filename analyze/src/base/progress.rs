//! How much of the input has been read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

/// Watches an analysis from another thread. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    read_bytes: AtomicU64,
    total_bytes: AtomicU64,
    activity: Mutex<Option<String>>,
}

impl Progress {
    /// The share of the input that has been read, from 0 to 1. `None` while its size is not
    /// known. It falls back to a half when a view begins to read the input a second time.
    pub fn share(&self) -> Option<f64> {
        let read = self.0.read_bytes.load(Ordering::Relaxed);
        let total = self.0.total_bytes.load(Ordering::Relaxed);
        (total > 0).then(|| (read as f64 / total as f64).min(1.0))
    }

    /// Slow work besides reading, such as a download, as one printable line.
    pub fn activity(&self) -> Option<String> {
        self.0.activity.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_activity(&self, activity: Option<String>) {
        *self.0.activity.lock().unwrap_or_else(PoisonError::into_inner) = activity;
    }

    pub(crate) fn expect(&self, bytes: u64) {
        self.0.total_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.0.read_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}
