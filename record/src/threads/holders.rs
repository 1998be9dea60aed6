//! Writes who holds the lock that a thread is blocked on.

use offtrace_format::{EventKind, Holder, Nanos};

use super::output::Output;
use super::outsiders::Outsiders;
use super::table::ThreadTable;
use crate::base::raw::{LockReading, Owner, Stamp};
use crate::inspect::{Inspector, Need};

pub struct Holders<'a, S> {
    pub table: &'a mut ThreadTable<S>,
    pub outsiders: &'a mut Outsiders,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl<S> Holders<'_, S> {
    /// The thread has left its CPU, maybe for a lock. `owner` is what the kernel found in that.
    #[inline]
    pub fn wait_began(&mut self, stamp: &Stamp, owner: Option<Owner>) {
        let owner = owner.zip(self.table.processes.get_mut(&stamp.pid));
        let owner = owner.and_then(|(owner, of)| of.locks.translate(stamp, owner, self.output));
        let owner = owner.filter(|&tid| self.table.has_thread(&Stamp { tid, ..*stamp }));
        if let Some(tid) = owner {
            self.output.emit(stamp, EventKind::Holder(Holder { tid, is_process: false }));
        }
        self.output.watch(
            stamp,
            Some(stamp.time),
            Need::Holder { read_at: owner.map(|_| stamp.time) },
        );
    }

    /// Returns whether the reading holds, which it does not if the thread has switched meanwhile.
    pub fn read(&mut self, stamp: &Stamp, since: Nanos, reading: &LockReading) -> bool {
        let held_still = self.table.held_still(stamp, since);
        let Some(thread) = self.table.threads.get(&stamp.tid).filter(|_| held_still) else {
            return false;
        };
        let need = match reading {
            LockReading::NoLock => Need::NoHolder,
            _ => Need::Holder { read_at: Some(stamp.time) },
        };
        self.output.watch(stamp, thread.last_switch, need);
        if let &LockReading::Held(holder) = reading {
            let named = Stamp { tid: holder.tid, ..*stamp };
            self.outsiders.name(&named, None, self.table, self.inspector, self.output);
            self.output.emit(stamp, EventKind::Holder(holder));
        }
        true
    }
}
