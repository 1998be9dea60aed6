//! The targets that run an interpreter or a virtual machine whose own stacks can be read.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offtrace_format::Pid;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Java,
}

impl Language {
    pub const ALL: [Self; 2] = [Self::Python, Self::Java];

    /// The symbols that lead to its state. A binary that exports the first is such a runtime.
    pub fn symbols(self) -> &'static [&'static str] {
        match self {
            Self::Python => {
                &["Py_GetVersion", "_PyRuntime", "Py_Version", "Py_NewRef", "PyFrame_GetCode"]
            }
            Self::Java => &[
                "gHotSpotVMStructs",
                "gHotSpotVMStructEntryArrayStride",
                "gHotSpotVMStructEntryTypeNameOffset",
                "gHotSpotVMStructEntryFieldNameOffset",
                "gHotSpotVMStructEntryOffsetOffset",
                "gHotSpotVMStructEntryAddressOffset",
                "gHotSpotVMTypes",
                "gHotSpotVMTypeEntryArrayStride",
                "gHotSpotVMTypeEntryTypeNameOffset",
                "gHotSpotVMTypeEntrySizeOffset",
            ],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Runtime {
    pub language: Language,
    /// Those of the language's symbols that it has, with their addresses.
    pub symbols: Vec<(&'static str, u64)>,
}

impl Runtime {
    pub fn address(&self, symbol: &str) -> Option<u64> {
        self.symbols.iter().find(|(name, _)| *name == symbol).map(|&(_, address)| address)
    }

    /// The same in a process that has loaded it `bias` above its own addresses.
    pub fn loaded_at(&self, bias: u64) -> Self {
        let moved = self.symbols.iter().map(|&(name, address)| (name, address.wrapping_add(bias)));
        Self { language: self.language, symbols: moved.collect() }
    }
}

/// The join finds the runtimes, and other threads read them. Clones share the list.
#[derive(Clone, Default)]
pub struct Runtimes(Arc<Mutex<FxHashMap<Pid, Arc<Runtime>>>>);

/// Keeps a process on the list until it is dropped.
pub struct Listing {
    runtimes: Runtimes,
    pid: Pid,
    pub runtime: Arc<Runtime>,
}

impl Runtimes {
    pub fn list(&self, pid: Pid, runtime: Arc<Runtime>) -> Listing {
        self.lock().insert(pid, runtime.clone());
        Listing { runtimes: self.clone(), pid, runtime }
    }

    /// Lists a child ahead of the join, which would be too late for its first waits.
    pub fn inherit(&self, parent: Pid, child: Pid) {
        let mut list = self.lock();
        if let Some(runtime) = list.get(&parent).cloned() {
            list.insert(child, runtime);
        }
    }

    pub fn remove(&self, pid: Pid) {
        self.lock().remove(&pid);
    }

    pub fn get(&self, pid: Pid) -> Option<Arc<Runtime>> {
        self.lock().get(&pid).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<Pid, Arc<Runtime>>> {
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
