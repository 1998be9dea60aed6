//! What the kernel's own figures say of the waits in a segment.

use std::collections::BTreeMap;

use offtrace_format::{KernelLock, Nanos};
use rustc_hash::FxHashMap;

use super::storage::StorageWaits;
use super::tcp::TcpTroubles;
use crate::base::ids::{ProcessIx, RecordingIx, StackIx};
use crate::base::interval::Interval;
use crate::compute::causes::timelines::{Doing, Timelines};
use crate::compute::common::selection::Selection;

const MAX_STEALS: usize = 100_000;

/// A time in which the hypervisor withheld the CPUs.
#[derive(Clone, Copy)]
pub struct Steal {
    pub time: Interval,
    pub stolen: Nanos,
    pub worked: Nanos,
}

#[derive(Default)]
pub struct Evidence {
    pub(super) tcp: TcpTroubles,
    pub(super) storage: StorageWaits,
    /// The time waited for each, by process and stack.
    pub(super) kernel_locks: FxHashMap<(ProcessIx, Option<StackIx>), FxHashMap<KernelLock, Nanos>>,
    pub(super) steals: BTreeMap<RecordingIx, Vec<Steal>>,
}

impl Evidence {
    pub fn of(timelines: &Timelines, selection: &Selection) -> Self {
        let (segment, catalog) = (timelines.segment, timelines.context.catalog);
        let mut kernel_locks = FxHashMap::<_, FxHashMap<_, Nanos>>::default();
        for clue in &segment.clues.kernel_locks {
            if let (Doing::Blocked(at), _) = timelines.doing(clue.thread, clue.time + Nanos(1)) {
                let wait = timelines.wait(at);
                let locks = kernel_locks
                    .entry((catalog.threads[wait.thread].process, wait.stack))
                    .or_default();
                *locks.entry(clue.fact.clone()).or_default() += wait.blocked().length();
            }
        }
        let steals =
            segment.clues.loads.host.iter().filter(|(_, load)| load.stolen > Nanos::ZERO).map(
                |(end, load)| Steal {
                    time: Interval { start: load.since, end: *end },
                    stolen: load.stolen,
                    worked: load.cpu_time,
                },
            );
        Self {
            tcp: TcpTroubles::of(segment, catalog, selection),
            storage: StorageWaits::of(timelines),
            kernel_locks,
            steals: [(segment.recording, steals.collect())].into(),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.tcp.merge(other.tcp);
        self.storage.merge(other.storage);
        for (key, locks) in other.kernel_locks {
            let known = self.kernel_locks.entry(key).or_default();
            locks.into_iter().for_each(|(lock, time)| *known.entry(lock).or_default() += time);
        }
        for (recording, steals) in other.steals {
            let known = self.steals.entry(recording).or_default();
            known.extend(steals.into_iter().take(MAX_STEALS.saturating_sub(known.len())));
        }
    }
}
