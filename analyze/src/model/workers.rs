//! How many segments are read side by side: one for each core, as far as the memory allows.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::base::parallel;
use crate::ingest::slice::Wait;

/// For the waits of all segments that are loaded at the same time.
const MEMORY_BYTES: u64 = 360 << 20;
/// A wait takes at least this much of a decompressed chunk.
const MIN_PLAIN_BYTES_PER_WAIT: u64 = 12;
/// The recorder ends a segment at 4 million events, and a wait takes two.
const MAX_RECORDED_WAITS: u64 = 2 << 20;

#[derive(Default)]
pub struct Workers {
    cores: usize,
    segments: usize,
    largest_plain_bytes: u64,
    /// The most waits that the largest segment can have, going by those that were read. 0 before.
    expected_waits: AtomicU64,
    /// Fresh memory for a table of waits costs as much time as filling it.
    spare_tables: Mutex<Vec<Vec<Wait>>>,
}

impl Workers {
    /// For so many segments, of which those that have their waits kept are of these sizes.
    pub fn new(segments: usize, plain_bytes: &[u64]) -> Self {
        let largest_plain_bytes = plain_bytes.iter().copied().max().unwrap_or(0);
        Self { cores: parallel::core_count(), segments, largest_plain_bytes, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        let waits = match self.expected_waits.load(Ordering::Relaxed) {
            0 => (self.largest_plain_bytes / MIN_PLAIN_BYTES_PER_WAIT).min(MAX_RECORDED_WAITS),
            known => known,
        };
        let affordable = MEMORY_BYTES / waits.max(1).saturating_mul(size_of::<Wait>() as u64);
        self.cores.min(affordable as usize).max(1)
    }

    /// Then each worker gets a second thread that decodes for it.
    pub fn has_spare_cores(&self) -> bool {
        self.count().min(self.segments) < self.cores
    }

    pub fn learn(&self, waits: usize, plain_bytes: u64) {
        // A small segment is mostly definitions, and says little about a large one.
        if plain_bytes > self.largest_plain_bytes / 2 {
            let scaled = (waits as u64).saturating_mul(self.largest_plain_bytes) / plain_bytes;
            self.expected_waits.fetch_max(scaled, Ordering::Relaxed);
        }
    }

    pub fn table(&self) -> Vec<Wait> {
        self.spare_tables.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default()
    }

    pub fn recycle(&self, mut table: Vec<Wait>) {
        table.clear();
        self.spare_tables.lock().unwrap_or_else(PoisonError::into_inner).push(table);
    }
}
