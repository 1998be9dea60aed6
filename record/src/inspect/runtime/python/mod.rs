//! CPython's threads and asyncio's tasks.

mod coroutines;
mod frames;
mod layout;
mod lines;
mod task_list;
mod tasks;

use offtrace_format::Nanos;

use super::language::{Description, Frames, LoadedRuntime, Runtime, Unreadable, pthread_tids};
use super::memory::Memory;
use crate::base::raw::InnerTid;
use crate::base::runtime_stack::{RuntimeStack, WaitingTasks};
use layout::Layout;
use tasks::AsyncioTasks;

pub struct Python {
    layout: Layout,
    tasks: AsyncioTasks,
}

impl Runtime for Python {
    fn description() -> Description {
        let symbols =
            &["Py_GetVersion", "_PyRuntime", "Py_Version", "Py_NewRef", "PyFrame_GetCode"];
        Description { symbols, frames: Frames::Interpreted, tasks: Some("asyncio") }
    }

    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        Ok(Self { layout: Layout::read(loaded, memory)?, tasks: AsyncioTasks::default() })
    }

    fn threads(&self, memory: &Memory) -> Vec<(InnerTid, u64)> {
        let mut threads = Vec::from_iter(self.layout.thread_states(memory));
        // A new thread's state has its creator's id at first. The later entry wins.
        threads.sort_by_key(|&at| self.has_frames(memory, at));
        threads.into_iter().flat_map(|at| self.tids(memory, at).map(move |tid| (tid, at))).collect()
    }

    /// A thread that calls in from C gets a new state each time, and the old one has no frame.
    fn is_thread(&self, memory: &Memory, thread: u64, tid: InnerTid) -> bool {
        self.tids(memory, thread).any(|own| own == tid) && self.has_frames(memory, thread)
    }

    /// A thread has a state in each interpreter that it has entered. The newest of those is listed first.
    fn stack(&self, memory: &Memory, thread: u64) -> RuntimeStack {
        let layout = &self.layout;
        let first = memory.pointer(layout.interpreters, 0);
        if first.and_then(|first| memory.pointer(first, layout.interpreter_next)).is_none() {
            return layout.stack(memory, thread);
        }
        let (mut all, id) = (RuntimeStack::default(), |state| memory.word(state, layout.thread_id));
        let own = layout.thread_states(memory).filter(|&state| id(state) == id(thread));
        own.for_each(|state| all.merge(layout.stack(memory, state)));
        all
    }

    fn tasks(&mut self, memory: &Memory, now: Nanos) -> Option<Vec<WaitingTasks>> {
        self.tasks.read(&self.layout, memory, now)
    }
}

impl Python {
    fn tids(&self, memory: &Memory, thread: u64) -> impl Iterator<Item = InnerTid> {
        pthread_tids(memory, memory.pointer(thread, self.layout.thread_id))
    }

    fn has_frames(&self, memory: &Memory, thread: u64) -> bool {
        self.layout.current_frame(memory, thread).is_some_and(|frame| frame != 0)
    }
}
