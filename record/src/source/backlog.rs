//! Bounds the memory between the rings and the writer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::base::raw::Raw;

/// Above this, samples keep their addresses but not their copy of the stack.
const STACK_COPY_LIMIT_BYTES: usize = 24 << 20;
/// Above this, records are dropped and counted as lost.
const LIMIT_BYTES: usize = 40 << 20;
const SPARE_LIST_RECORDS: std::ops::RangeInclusive<usize> = 256..=1 << 15;
const MAX_SPARE_LISTS: usize = 2;

/// The weight of the records that were read and are not processed yet.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    weight_bytes: Arc<AtomicUsize>,
    /// Lists that have been emptied. A new one would fault its pages in, in every round.
    spare_lists: Arc<Mutex<Vec<Vec<Raw>>>>,
}

impl Backlog {
    pub fn add(&self, bytes: usize) {
        self.weight_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn remove(&self, bytes: usize) {
        self.weight_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn level(&self) -> Level {
        Level(self.weight_bytes.load(Ordering::Relaxed))
    }

    pub fn give_back(&self, list: Vec<Raw>) {
        if SPARE_LIST_RECORDS.contains(&list.capacity())
            && let Ok(mut lists) = self.spare_lists.lock()
            && lists.len() < MAX_SPARE_LISTS
        {
            lists.push(list);
        }
    }

    /// It never waits for the other thread.
    pub fn spare_list(&self) -> Option<Vec<Raw>> {
        self.spare_lists.try_lock().ok()?.pop()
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
