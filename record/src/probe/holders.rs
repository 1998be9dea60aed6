//! Reads who holds the lock that a thread is blocked on.

use offtrace_format::{Holder, Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use super::file_locks::{self, FileLocks};
use super::lock_word::{MAX_LOCK_BYTES, UserLock};
use super::system_call::SystemCall;
use crate::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::host::{clock, proc};
use crate::raw::{Body, InnerTid, LockReading};

/// A process's threads are listed again no sooner than after this many times what that took.
const LISTING_PAUSE_FACTOR: u64 = 100;
const MAX_LISTED_PROCESSES: usize = 64;

#[derive(Default)]
struct Listing {
    tids: FxHashMap<InnerTid, Tid>,
    kept_until: Nanos,
}

#[derive(Default)]
pub struct HolderReader {
    file_locks: FileLocks,
    /// For processes in PID namespaces below the recorder's.
    listings: FxHashMap<Pid, Listing>,
}

impl HolderReader {
    /// `call` was read from `since` on.
    pub fn read(
        &mut self,
        (pid, tid): (Pid, Tid),
        (mut since, call): (Nanos, &SystemCall),
        reader: &mut TimedReader,
    ) -> Result<Body, TimedOut> {
        let holder = if let Some(lock) = UserLock::of(call) {
            let owner = reader.run(Lock::Mmap(pid), move || owner_in_memory(tid, lock))?;
            let owner = owner.and_then(|id| self.living_thread(pid, id));
            owner.map(|tid| Holder { tid, is_process: false })
        } else if let Some(number) = file_locks::awaited_descriptor(call) {
            let (listed_at, holder) = self.file_locks.holder(pid, proc::inode(tid, number));
            since = since.min(listed_at);
            // `flock` names the process that took the lock, which its heirs can outlive.
            let is_alive =
                |holder: &Pid| proc::identify(holder.leader()).is_some_and(|of| of.pid == *holder);
            holder.filter(is_alive).map(|pid| Holder { tid: pid.leader(), is_process: true })
        } else {
            return Ok(Body::Lock { since, reading: LockReading::NoLock });
        };
        Ok(Body::Lock { since, reading: holder.map_or(LockReading::NoHolder, LockReading::Held) })
    }

    pub fn inner_tids(&mut self, pid: Pid) -> Option<Body> {
        let listing = self.list_again(pid)?;
        Some(Body::InnerTids(listing.tids.iter().map(|(&inner, &tid)| (inner, tid)).collect()))
    }

    /// The thread that the process itself knows by `id`.
    fn living_thread(&mut self, pid: Pid, id: u32) -> Option<Tid> {
        let inner = proc::status(pid.leader())?.inner_tid.map(|_| InnerTid(id));
        let is_it = |tid: &Tid| {
            proc::status(*tid)
                .is_some_and(|of| (of.pid, of.inner_tid) == (pid, inner) && !of.has_exited())
        };
        let Some(inner) = inner else { return Some(Tid(id)).filter(is_it) };
        let find = |listing: &Listing| listing.tids.get(&inner).copied().filter(is_it);
        self.listings.get(&pid).and_then(find).or_else(|| find(self.list_again(pid)?))
    }

    fn list_again(&mut self, pid: Pid) -> Option<&Listing> {
        if self.listings.len() >= MAX_LISTED_PROCESSES && !self.listings.contains_key(&pid) {
            self.listings.clear();
        }
        let (listing, began) = (self.listings.entry(pid).or_default(), clock::now());
        if began >= listing.kept_until {
            let both_ids = |tid| Some((proc::status(tid)?.inner_tid?, tid));
            listing.tids = proc::threads(pid).into_iter().filter_map(both_ids).collect();
            listing.kept_until = began + Nanos((clock::now() - began).0 * LISTING_PAUSE_FACTOR);
        }
        Some(&*listing).filter(|listing| !listing.tids.is_empty())
    }
}

fn owner_in_memory(tid: Tid, lock: UserLock) -> Option<u32> {
    let (mut memory, size) = ([0; MAX_LOCK_BYTES], lock.size_bytes());
    let is_whole = proc::read_memory(tid, lock.address, &mut memory[..size]) == size;
    lock.owner(&memory).filter(|_| is_whole)
}
