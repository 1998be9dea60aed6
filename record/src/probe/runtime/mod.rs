//! Reads the stacks that CPython and HotSpot keep, from outside and while they run.

mod hotspot;
mod memory;
mod python;

use std::sync::Arc;

use offtrace_format::{Nanos, Tid};
use rustc_hash::FxHashMap;

use crate::host::clock;
use crate::raw::InnerTid;
use crate::runtime_stack::RuntimeStack;
use crate::runtimes::{Language, Runtime};
use memory::Memory;

/// A thread that the runtime does not list is not looked for again until so much later.
const ABSENCE: Nanos = Nanos::from_millis(200);
const MAX_THREADS: usize = 1 << 14;

/// Why a runtime's layout is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    UnknownVersion,
    /// It is still starting, or has ended.
    NotNow,
}

/// What has been learned about one process's runtime.
pub struct RuntimeReader {
    pub runtime: Arc<Runtime>,
    /// `None` until its layout has been read, and the error is for one that is not known.
    layout: Option<Result<Box<dyn Threads>, Unreadable>>,
    /// The address of the runtime's own record of each thread.
    threads: FxHashMap<InnerTid, u64>,
    absent_until: FxHashMap<InnerTid, Nanos>,
}

/// The same questions for each runtime.
trait Threads: Send {
    fn list(&self, memory: &Memory) -> Vec<(InnerTid, u64)>;

    fn is_thread(&self, memory: &Memory, thread: u64, tid: InnerTid) -> bool;

    fn stack(&self, memory: &Memory, thread: u64) -> RuntimeStack;
}

impl RuntimeReader {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self {
            runtime,
            layout: None,
            threads: FxHashMap::default(),
            absent_until: FxHashMap::default(),
        }
    }

    /// It takes the target's mmap lock. An unknown version is reported once.
    pub fn read(&mut self, tid: Tid, inner: InnerTid) -> Result<RuntimeStack, Unreadable> {
        let memory = &Memory::of(tid);
        if self.layout.is_none() {
            let found = match self.runtime.language {
                Language::Python => python::Layout::read(&self.runtime, memory).map(boxed),
                Language::Java => hotspot::Hotspot::read(&self.runtime, memory).map(boxed),
            };
            if let Err(Unreadable::UnknownVersion) = found {
                self.layout = Some(Err(Unreadable::UnknownVersion));
            }
            self.layout = Some(Ok(found?));
        }
        let Some(Ok(threads)) = &self.layout else { return Err(Unreadable::NotNow) };
        let is_known =
            self.threads.get(&inner).is_some_and(|&at| threads.is_thread(memory, at, inner));
        if !is_known {
            let now = clock::now();
            self.absent_until.retain(|_, until| *until > now);
            if self.absent_until.contains_key(&inner) {
                return Err(Unreadable::NotNow);
            }
            self.threads = threads.list(&Memory::of(tid)).into_iter().collect();
            if !self.threads.contains_key(&inner) {
                self.absent_until.insert(inner, now + ABSENCE);
            }
        }
        // A thread of the process that the runtime does not know has no frames there.
        let stack = self.threads.get(&inner).map(|&thread| threads.stack(memory, thread));
        Ok(stack.unwrap_or_default())
    }
}

fn boxed(threads: impl Threads + 'static) -> Box<dyn Threads> {
    Box::new(threads)
}
