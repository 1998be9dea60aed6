//! Names the locks that threads wait for, and the threads that those name as their owners.

use offtrace_format::{EventKind, LockName, Nanos, Text, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::output::Output;
use crate::base::raw::{InnerTid, Owner, Stamp};
use crate::inspect::Question;
use crate::inspect::code::AddressSpace;

const MAX_NAMED_LOCKS: usize = 4096;
/// A thread that is new to a process is found after this long at most.
const LISTING_PAUSE: Nanos = Nanos::from_millis(100);

/// What is known of one process's locks.
#[derive(Default)]
pub struct Locks {
    /// The futexes in global data that this segment has looked up.
    named: FxHashSet<u64>,
    inner_tids: FxHashMap<InnerTid, Tid>,
    next_listing: Nanos,
}

impl Locks {
    /// A thread of the stamp's process waits on this futex.
    #[inline]
    pub fn name(&mut self, stamp: &Stamp, address: u64, space: &AddressSpace, output: &mut Output) {
        let Some((binary, place)) = space.data_location(address) else { return };
        if self.named.len() < MAX_NAMED_LOCKS
            && self.named.insert(address)
            && let Some((symbol, offset)) = binary.variable(place)
        {
            let name = LockName { address, symbol: Text::new(symbol), offset };
            output.emit_for_process(stamp, EventKind::LockName(name.into()));
        }
    }

    /// For a new segment, or when other code has been mapped.
    pub fn forget_names(&mut self) {
        self.named.clear();
    }

    /// What the recorder calls the owner. An id that it does not know yet is asked for.
    #[inline]
    pub fn translate(&mut self, stamp: &Stamp, owner: Owner, output: &mut Output) -> Option<Tid> {
        let tid = match owner {
            Owner::Known(tid) => Some(tid),
            Owner::Inner(inner) => self.inner_tids.get(&inner).copied(),
        };
        if tid.is_none() && stamp.time >= self.next_listing {
            self.next_listing = stamp.time + LISTING_PAUSE;
            output.ask(stamp.pid, stamp.tid, Question::InnerTids);
        }
        tid
    }

    pub fn learn_tids(&mut self, tids: &[(InnerTid, Tid)]) {
        self.inner_tids = tids.iter().copied().collect();
    }
}
