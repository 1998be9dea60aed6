//! Writes who holds the lock that a thread is blocked on.

use offtrace_format::{EventKind, Holder, Nanos};

use super::lock_waits::LockWaits;
use super::output::Output;
use super::outsiders::Outsiders;
use super::tasks::Tasks;
use crate::probe::Inspector;
use crate::raw::{LockReading, Owner, Stamp};

pub struct Holders<'a> {
    pub tasks: &'a mut Tasks,
    pub waits: &'a mut LockWaits,
    pub outsiders: &'a mut Outsiders,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl Holders<'_> {
    /// The thread has left its CPU, maybe for a lock. `owner` is what the kernel found in that.
    #[inline]
    pub fn wait_began(&mut self, stamp: &Stamp, owner: Option<Owner>) {
        let owner = owner.zip(self.tasks.processes.get_mut(&stamp.pid));
        let owner = owner.and_then(|(owner, of)| of.locks.translate(stamp, owner, self.inspector));
        let owner = owner.filter(|&tid| self.tasks.has_thread(&Stamp { tid, ..*stamp }));
        if let Some(tid) = owner {
            self.output.emit(stamp, EventKind::Holder(Holder { tid, is_process: false }.into()));
        }
        self.waits.watch(stamp.tid, Some(stamp.time), owner.map(|_| stamp.time));
    }

    pub fn read(&mut self, stamp: &Stamp, since: Nanos, reading: LockReading) {
        let held_still = self.tasks.held_still(stamp, since);
        let Some(thread) = self.tasks.threads.get_mut(&stamp.tid).filter(|_| held_still) else {
            return;
        };
        if let Some(site) = thread.open_site.and_then(|key| thread.sites.get_mut(key)) {
            site.is_no_lock = reading == LockReading::NoLock;
        }
        if reading == LockReading::NoLock {
            return self.waits.forget(stamp.tid);
        }
        self.waits.watch(stamp.tid, thread.last_switch, Some(stamp.time));
        if let LockReading::Held(holder) = reading {
            let named = Stamp { tid: holder.tid, ..*stamp };
            self.outsiders.name(&named, None, self.tasks, self.inspector, self.output);
            self.output.emit(stamp, EventKind::Holder(holder.into()));
        }
    }
}
