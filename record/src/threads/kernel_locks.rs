//! Puts the name and the holder of a kernel lock into the wait that follows its contention.

use offtrace_format::{EventKind, Holder, Nanos, Tid};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::outsiders::Outsiders;
use super::table::ThreadTable;
use crate::base::raw::{ContendedLock, Stamp};
use crate::inspect::Inspector;

/// A thread that has not blocked by then has got the lock.
const MAX_TIME_TO_BLOCK: Nanos = Nanos::from_millis(1);

#[derive(Default)]
pub struct KernelLocks(FxHashMap<Tid, (Nanos, ContendedLock)>);

impl KernelLocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, stamp: &Stamp, lock: ContendedLock) {
        self.0.insert(stamp.tid, (stamp.time, lock));
    }

    pub fn forget_old(&mut self, now: Nanos) {
        self.0.retain(|_, (time, _)| now - *time <= MAX_TIME_TO_BLOCK);
    }

    /// The stamp's thread has blocked.
    #[cold]
    pub fn write<S>(
        &mut self,
        stamp: &Stamp,
        table: &ThreadTable<S>,
        outsiders: &mut Outsiders,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        let recent =
            self.0.remove(&stamp.tid).filter(|(time, _)| stamp.time - *time <= MAX_TIME_TO_BLOCK);
        let Some((_, ContendedLock { lock, holder })) = recent else { return };
        output.emit(stamp, EventKind::KernelLock(lock.into()));
        if let Some((tid, name)) = holder {
            outsiders.name(&Stamp { tid, ..*stamp }, Some(name), table, inspector, output);
            output.emit(stamp, EventKind::Holder(Holder { tid, is_process: false }));
        }
    }
}
