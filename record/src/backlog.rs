//! Bounds the memory between the rings and the writer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Above this, samples keep their addresses but not their copy of the stack.
const STACK_COPY_LIMIT_BYTES: usize = 24 << 20;
/// Above this, records are dropped and counted as lost.
const LIMIT_BYTES: usize = 40 << 20;

/// The weight of the records that were read and are not processed yet.
#[derive(Clone, Debug, Default)]
pub struct Backlog(Arc<AtomicUsize>);

impl Backlog {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn remove(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn level(&self) -> Level {
        Level(self.0.load(Ordering::Relaxed))
    }
}

/// A backlog's weight in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Level(pub usize);

impl Level {
    pub fn is_light(self) -> bool {
        self.0 < STACK_COPY_LIMIT_BYTES / 2
    }

    pub fn has_room_for_stack_copies(self) -> bool {
        self.0 < STACK_COPY_LIMIT_BYTES
    }

    pub fn has_room(self) -> bool {
        self.0 < LIMIT_BYTES
    }
}
