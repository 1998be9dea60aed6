//! Finds the CPUs and times for which a `perf.data` has no switches, although it reports no loss.
//!
//! A thread that seems to wait may have been running there, so they are stored as losses.

use offtrace_format::{Cpu, Nanos};
use rustc_hash::FxHashMap;

use crate::ImportError;
use crate::base::raw::Stamp;

const MIN_RING_BYTES: u64 = 4096;
/// What the half-overwritten record at a ring's end is taken to have been at least.
const MIN_LAST_RECORD_BYTES: u64 = 1024;

/// How the event that tells the switches was set up.
#[derive(Clone, Copy, Debug, Default)]
pub struct SwitchSource {
    /// One for each CPU, if whole CPUs were recorded. 0 if the file does not say.
    pub instances: usize,
    pub is_overwritten: bool,
}

/// The switches of `cpu` are missing from the recording's start to `until`.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub cpu: Cpu,
    pub until: Nanos,
}

/// What is left of one CPU's ring under `--overwrite`.
#[derive(Clone, Copy)]
struct RingContent {
    bytes: u64,
    oldest: Nanos,
    /// perf stops a ring while it saves it, and the kernel reports the end of that as a loss.
    resumed: Nanos,
}

#[derive(Default)]
pub struct OverwrittenRings {
    rings: FxHashMap<Cpu, RingContent>,
    largest_record_bytes: u64,
}

impl OverwrittenRings {
    pub fn add(&mut self, stamp: &Stamp, bytes: usize, is_loss: bool) {
        let empty = RingContent { bytes: 0, oldest: stamp.time, resumed: Nanos::ZERO };
        let ring = self.rings.entry(stamp.cpu).or_insert(empty);
        ring.bytes += bytes as u64;
        ring.oldest = ring.oldest.min(stamp.time);
        if is_loss {
            ring.resumed = ring.resumed.max(stamp.time);
        }
        self.largest_record_bytes = self.largest_record_bytes.max(bytes as u64);
    }

    /// The file does not say which rings wrapped around. All have one size, a power of two, and
    /// one that has room left in the smallest such size is whole.
    pub fn gaps(&self, is_one_for_each_cpu: bool) -> Result<Vec<Gap>, ImportError> {
        if !is_one_for_each_cpu {
            return Err(ImportError::Unsupported(
                "it was recorded with --overwrite, and with --per-thread or without --sample-cpu, \
                 so nothing tells what was overwritten",
            ));
        }
        let fullest = self.rings.values().map(|ring| ring.bytes).fold(MIN_RING_BYTES, u64::max);
        let last_record_bytes = self.largest_record_bytes.max(MIN_LAST_RECORD_BYTES);
        let gap = |(&cpu, ring): (&Cpu, &RingContent)| {
            let may_have_wrapped = ring.bytes + last_record_bytes > fullest.next_power_of_two();
            let overwritten_until = if may_have_wrapped { ring.oldest } else { Nanos::ZERO };
            Gap { cpu, until: overwritten_until.max(ring.resumed) }
        };
        Ok(self.rings.iter().map(gap).collect())
    }
}
