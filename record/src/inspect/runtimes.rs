//! The targets that run an interpreter or a virtual machine whose own stacks can be read.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offtrace_format::Pid;
use rustc_hash::FxHashMap;

use super::runtime::language::{Frames, ProcessRuntimes};

/// The stacks stage finds the runtimes, and other threads read them. Clones share the list.
#[derive(Clone, Default)]
pub struct Runtimes(Arc<Mutex<FxHashMap<Pid, Arc<ProcessRuntimes>>>>);

/// Keeps a process on the list until it is dropped.
pub struct Listing {
    runtimes: Runtimes,
    pid: Pid,
    pub runtime: Arc<ProcessRuntimes>,
}

impl Runtimes {
    pub fn list(&self, pid: Pid, runtime: Arc<ProcessRuntimes>) -> Listing {
        self.lock().insert(pid, runtime.clone());
        Listing { runtimes: self.clone(), pid, runtime }
    }

    /// Lists a child ahead of that stage, which would be too late for its first waits.
    pub fn inherit(&self, parent: Pid, child: Pid) {
        let mut list = self.lock();
        if let Some(runtime) = list.get(&parent).cloned() {
            list.insert(child, runtime);
        }
    }

    pub fn remove(&self, pid: Pid) {
        self.lock().remove(&pid);
    }

    pub fn get(&self, pid: Pid) -> Option<Arc<ProcessRuntimes>> {
        self.lock().get(&pid).cloned()
    }

    pub fn has(&self, frames: Frames) -> bool {
        self.lock().values().any(|runtime| runtime.has(frames))
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<Pid, Arc<ProcessRuntimes>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut list = self.runtimes.lock();
        if list.get(&self.pid).is_some_and(|listed| Arc::ptr_eq(listed, &self.runtime)) {
            list.remove(&self.pid);
        }
    }
}
