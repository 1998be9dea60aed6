//! Reads who holds the lock that a thread is blocked on.

use offtrace_format::{Holder, Nanos, Pid, Relation, Text, Tid};
use rustc_hash::FxHashMap;

use super::file_locks::{self, FileLocks};
use super::lock_word::{MAX_LOCK_BYTES, UserLock};
use super::runtime::reader::RuntimeReader;
use super::runtimes::Runtimes;
use super::system_call::SystemCall;
use crate::base::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::base::host::{clock, proc};
use crate::base::raw::{Body, InnerTid, LockReading};

/// Threads are listed again no sooner than after this many times what that took.
const LISTING_PAUSE_FACTOR: u64 = 100;
const MAX_LISTED_PROCESSES: usize = 64;

#[derive(Default)]
struct Listing {
    tids: FxHashMap<InnerTid, Tid>,
    kept_until: Nanos,
}

/// Whose threads an owner is looked for among.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Among {
    Process(Pid),
    /// All that are in this one's PID namespace.
    Namespace(Pid),
}

/// The thread that the memory behind a futex names.
pub enum FutexOwner {
    /// The lock names none at the moment.
    Nobody,
    Living(Pid, Tid),
    /// With its id, unless that is one of a PID namespace below the recorder's.
    Gone(Option<Tid>),
}

pub struct FutexWait {
    pub relation: Relation,
    pub owner: FutexOwner,
    /// What a runtime calls its lock.
    pub object: Text,
}

pub struct HolderReader {
    file_locks: FileLocks,
    /// For processes in PID namespaces below the recorder's.
    listings: FxHashMap<Among, Listing>,
    runtimes: Runtimes,
    runtime_readers: FxHashMap<Pid, RuntimeReader>,
}

impl HolderReader {
    pub fn new(runtimes: Runtimes) -> Self {
        let (file_locks, listings, runtime_readers) = Default::default();
        Self { file_locks, listings, runtimes, runtime_readers }
    }

    /// `call` was read from `since` on.
    pub fn read(
        &mut self,
        (pid, tid): (Pid, Tid),
        (mut since, call): (Nanos, &SystemCall),
        reader: &mut TimedReader,
    ) -> Result<Body, TimedOut> {
        let lock =
            self.futex_wait((pid, tid), call, reader)?.filter(|wait| wait.relation.is_lock());
        let holder = if let Some(FutexWait { owner, .. }) = lock {
            match owner {
                FutexOwner::Living(_, tid) => Some(Holder { tid, is_process: false }),
                FutexOwner::Nobody | FutexOwner::Gone(_) => None,
            }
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

    /// `None` unless the call waits for a lock that keeps its owner, or for a thread to end.
    pub fn futex_wait(
        &mut self,
        (pid, tid): (Pid, Tid),
        call: &SystemCall,
        reader: &mut TimedReader,
    ) -> Result<Option<FutexWait>, TimedOut> {
        let wait =
            |relation, owner| Ok(Some(FutexWait { relation, owner, object: Text::default() }));
        if call.number != libc::SYS_futex {
            return Ok(None);
        }
        let joined = joined_id(call).and_then(|id| self.thread(Among::Process(pid), id));
        // In a container, a thread's id can be as low as the values of a lock's word.
        let is_join = joined.is_some() && {
            let address = call.arguments[0];
            reader.run(Lock::Mmap(pid), move || is_id_of_pthread(tid, address))?
        };
        if let Some(lock) = UserLock::of(call).filter(|_| !is_join) {
            let named = reader.run(Lock::Mmap(pid), move || owner_in_memory(tid, lock))?;
            let owner = named.map_or(FutexOwner::Nobody, |(id, is_shared)| {
                let is_inner = || proc::status(tid).is_some_and(|of| of.inner_tid.is_some());
                match self
                    .thread(if is_shared { Among::Namespace(pid) } else { Among::Process(pid) }, id)
                {
                    Some((pid, tid)) => FutexOwner::Living(pid, tid),
                    None => FutexOwner::Gone((!is_inner()).then_some(Tid(id))),
                }
            });
            wait(Relation::MUTEX, owner)
        } else if let Some((pid, joined)) = joined {
            wait(Relation::JOIN, FutexOwner::Living(pid, joined))
        } else {
            self.runtime_wait((pid, tid), reader)
        }
    }

    fn runtime_wait(
        &mut self,
        (pid, tid): (Pid, Tid),
        reader: &mut TimedReader,
    ) -> Result<Option<FutexWait>, TimedOut> {
        let Some(runtime) = self.runtimes.get(pid) else {
            return Ok(None);
        };
        self.runtime_readers.retain(|&pid, _| self.runtimes.get(pid).is_some());
        let mut runtime = RuntimeReader::renewed(self.runtime_readers.remove(&pid), runtime);
        let inner = proc::status(tid).and_then(|of| of.inner_tid).unwrap_or(InnerTid(tid.0));
        let (found, runtime) =
            reader.run(Lock::Mmap(pid), move || (runtime.awaited(tid, inner), runtime))?;
        self.runtime_readers.insert(pid, runtime);
        Ok(found.map(|found| {
            let owner = found.owner.and_then(|id| self.thread(Among::Process(pid), id.0));
            let owner = owner.map_or(FutexOwner::Nobody, |(pid, tid)| FutexOwner::Living(pid, tid));
            FutexWait { relation: found.relation, owner, object: found.class }
        }))
    }

    pub fn inner_tids(&mut self, pid: Pid) -> Option<Body> {
        let listing = self.list_again(Among::Process(pid))?;
        Some(Body::InnerTids(listing.tids.iter().map(|(&inner, &tid)| (inner, tid)).collect()))
    }

    /// The living process that `pid` knows by `id`.
    pub fn neighbour(&mut self, pid: Pid, id: Pid) -> Option<Pid> {
        self.thread(Among::Namespace(pid), id.0).map(|(pid, _)| pid)
    }

    /// The living thread that the process itself knows by `id`.
    fn thread(&mut self, among: Among, id: u32) -> Option<(Pid, Tid)> {
        let (Among::Process(pid) | Among::Namespace(pid)) = among;
        let inner = proc::status(pid.leader())?.inner_tid.map(|_| InnerTid(id));
        let checked = |tid: Tid| {
            let status =
                proc::status(tid).filter(|of| of.inner_tid == inner && !of.has_exited())?;
            (status.pid == pid || among == Among::Namespace(pid)).then_some((status.pid, tid))
        };
        let Some(inner) = inner else { return checked(Tid(id)) };
        let find = |listing: &Listing| checked(*listing.tids.get(&inner)?);
        self.listings.get(&among).and_then(find).or_else(|| find(self.list_again(among)?))
    }

    fn list_again(&mut self, among: Among) -> Option<&Listing> {
        if self.listings.len() >= MAX_LISTED_PROCESSES && !self.listings.contains_key(&among) {
            self.listings.clear();
        }
        let (listing, began) = (self.listings.entry(among).or_default(), clock::now());
        if began >= listing.kept_until {
            let both_ids = |tid| Some((proc::status(tid)?.inner_tid?, tid));
            listing.tids =
                processes(among).into_iter().flat_map(proc::threads).filter_map(both_ids).collect();
            listing.kept_until = began + Nanos((clock::now() - began).0 * LISTING_PAUSE_FACTOR);
        }
        Some(&*listing).filter(|listing| !listing.tids.is_empty())
    }
}

fn processes(among: Among) -> Vec<Pid> {
    let namespace = |pid: Pid| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    match among {
        Among::Process(pid) => vec![pid],
        Among::Namespace(pid) => {
            let own = namespace(pid);
            proc::processes().into_iter().filter(|&other| namespace(other) == own).collect()
        }
    }
}

/// glibc's `pthread_join` waits on the word that has the thread's id until the kernel clears it.
/// The kernel's wake-up is not a private one, which tells that from the waits of other locks.
fn joined_id(call: &SystemCall) -> Option<u32> {
    let [_, command, expected, ..] = call.arguments;
    let command = command as i32 & !libc::FUTEX_CLOCK_REALTIME;
    // Lower values are those of locks and semaphores.
    let is_join =
        matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET) && expected as u32 > 1;
    is_join.then_some(expected as u32)
}

/// On x86-64, glibc's `struct pthread` begins with its own address.
fn is_id_of_pthread(tid: Tid, address: u64) -> bool {
    const ID_OFFSET: u64 = 720;
    let (start, mut word) = (address.wrapping_sub(ID_OFFSET), [0; 8]);
    proc::read_memory(tid, start, &mut word) == word.len() && u64::from_le_bytes(word) == start
}

/// With whether the lock is shared between processes.
fn owner_in_memory(tid: Tid, lock: UserLock) -> Option<(u32, bool)> {
    let (mut memory, size) = ([0; MAX_LOCK_BYTES], lock.size_bytes());
    let is_whole = proc::read_memory(tid, lock.address, &mut memory[..size]) == size;
    lock.owner(&memory).filter(|_| is_whole).map(|id| (id, lock.is_shared(&memory)))
}
