//! Keeps what has been learned about one process's runtimes, and asks each of them.
//!
//! Every reading takes the target's mmap lock.

use std::sync::Arc;

use offtrace_format::{Nanos, Tid};
use rustc_hash::FxHashMap;

use super::language::{AwaitedObject, Frames, LoadedRuntime, ProcessRuntimes, Runtime, Unreadable};
use super::memory::Memory;
use crate::base::host::clock;
use crate::base::raw::{InnerTid, Region};
use crate::base::runtime_stack::{CompiledFrame, RuntimeStack, WaitingTasks};

/// A thread that a runtime does not list is not looked for again until so much later.
const ABSENCE: Nanos = Nanos::from_millis(200);

pub struct RuntimeReader {
    pub runtimes: Arc<ProcessRuntimes>,
    /// One for each of them.
    states: Vec<State>,
}

#[derive(Default)]
struct State {
    /// `None` until its layout has been read, and the error is for one that is not known.
    opened: Option<Result<Box<dyn Runtime>, Unreadable>>,
    /// The address of the runtime's own record of each thread.
    threads: FxHashMap<InnerTid, u64>,
    absent_until: FxHashMap<InnerTid, Nanos>,
}

impl RuntimeReader {
    pub fn new(runtimes: Arc<ProcessRuntimes>) -> Self {
        Self { states: runtimes.0.iter().map(|_| State::default()).collect(), runtimes }
    }

    /// `known` is kept unless it is about another program, or the process has loaded one more since.
    pub fn renewed(known: Option<Self>, runtimes: Arc<ProcessRuntimes>) -> Self {
        known
            .filter(|reader| Arc::ptr_eq(&reader.runtimes, &runtimes))
            .unwrap_or_else(|| Self::new(runtimes))
    }

    fn each(&mut self, kinds: &[Frames]) -> impl Iterator<Item = (&LoadedRuntime, &mut State)> {
        self.runtimes
            .0
            .iter()
            .zip(&mut self.states)
            .filter(move |(loaded, _)| kinds.contains(&loaded.frames()))
    }

    /// Names the frames in a copy of a stack that may have moved on since.
    pub fn read_copy(
        &mut self,
        tid: Tid,
        (kind, frames): (Frames, &[CompiledFrame]),
        copy: Region,
    ) -> Option<RuntimeStack> {
        let memory = &Memory::of(tid).with_stack(copy);
        self.each(&[kind])
            .find_map(|(loaded, state)| state.open(loaded, memory).ok()?.stack_from(memory, frames))
    }

    /// The frames that the runtimes of these kinds have for a thread.
    pub fn read(
        &mut self,
        tid: Tid,
        inner: InnerTid,
        kinds: &[Frames],
    ) -> Result<RuntimeStack, Unreadable> {
        let (memory, mut all) = (&Memory::of(tid), Err(Unreadable::NotNow));
        for (loaded, state) in self.each(kinds) {
            // A thread of the process that the runtime does not know has no frames there.
            let found = state.find(loaded, memory, inner);
            match (
                found.map(|(runtime, thread)| thread.map(|at| runtime.stack(memory, at))),
                &mut all,
            ) {
                (Ok(stack), Ok::<RuntimeStack, _>(earlier)) => {
                    earlier.merge(stack.unwrap_or_default())
                }
                (Ok(stack), _) => all = Ok(stack.unwrap_or_default()),
                (Err(Unreadable::UnknownVersion), _) => return Err(Unreadable::UnknownVersion),
                (Err(Unreadable::NotNow), _) => {}
            }
        }
        all
    }

    pub fn awaited(&mut self, tid: Tid, inner: InnerTid) -> Option<AwaitedObject> {
        let memory = &Memory::of(tid);
        self.each(&[Frames::Anchored, Frames::Interpreted]).find_map(|(loaded, state)| {
            let (runtime, thread) = state.find(loaded, memory, inner).ok()?;
            runtime.awaited(memory, thread?)
        })
    }

    /// For each runtime that has any, with what they go by.
    pub fn tasks(
        &mut self,
        tid: Tid,
    ) -> Vec<Result<(&'static str, Vec<WaitingTasks>), Unreadable>> {
        let read = |(loaded, state): (&LoadedRuntime, &mut State)| {
            let (name, memory) = (loaded.language.description.tasks?, &Memory::of(tid));
            let found =
                state.open(loaded, memory).map(|runtime| runtime.tasks(memory, clock::now()));
            found.map(|groups| Some((name, groups?))).transpose()
        };
        self.runtimes.0.iter().zip(&mut self.states).filter_map(read).collect()
    }
}

impl State {
    /// An unknown version is reported once.
    fn open(
        &mut self,
        loaded: &LoadedRuntime,
        memory: &Memory,
    ) -> Result<&mut dyn Runtime, Unreadable> {
        if self.opened.is_none() {
            let found = loaded.open(memory);
            if let Err(Unreadable::UnknownVersion) = found {
                self.opened = Some(Err(Unreadable::UnknownVersion));
            }
            self.opened = Some(Ok(found?));
        }
        match &mut self.opened {
            Some(Ok(runtime)) => Ok(&mut **runtime),
            _ => Err(Unreadable::NotNow),
        }
    }

    /// With the address of the runtime's record of the thread, if it has one.
    fn find(
        &mut self,
        loaded: &LoadedRuntime,
        memory: &Memory,
        inner: InnerTid,
    ) -> Result<(&dyn Runtime, Option<u64>), Unreadable> {
        self.open(loaded, memory)?;
        let Some(Ok(runtime)) = &self.opened else { return Err(Unreadable::NotNow) };
        let is_known =
            self.threads.get(&inner).is_some_and(|&at| runtime.is_thread(memory, at, inner));
        if !is_known && loaded.frames() != Frames::Linked {
            let now = clock::now();
            self.absent_until.retain(|_, until| *until > now);
            if self.absent_until.contains_key(&inner) {
                return Err(Unreadable::NotNow);
            }
            self.threads = runtime.threads(&memory.afresh()).into_iter().collect();
            if !self.threads.contains_key(&inner) {
                self.absent_until.insert(inner, now + ABSENCE);
            }
        }
        Ok((&**runtime, self.threads.get(&inner).copied()))
    }
}
