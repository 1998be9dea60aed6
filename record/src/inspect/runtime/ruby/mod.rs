//! Walks the threads of Ruby's main ractor, and tells which lock each of them waits for.

mod frames;
mod layout;

use std::iter::successors;
use std::ops::Range;

use offtrace_format::Relation;

use super::code_references;
use super::language::{
    AwaitedObject, Description, Frames, LoadedRuntime, MAX_THREADS, Runtime, Unreadable,
    pthread_tids,
};
use super::memory::Memory;
use crate::base::raw::InnerTid;
use crate::base::runtime_stack::{FrameAnchor, Run, RuntimeStack, SourceFrame};
use layout::*;

/// A thread's field for the mutex that it wants is in this part of it. The list of those it has follows.
const MUTEX_FIELDS: Range<u64> = 200..448;
/// A thread's link in the queue for the global VM lock is in so many of its first bytes.
const QUEUE_LINK_BYTES: u64 = 160;
const MAX_HELD_MUTEXES: usize = 64;
const VM_SEARCH_BYTES: u64 = 64;
/// Stands in for the source file of the frames that name a lock.
const BUILT_IN: &str = "[ruby]";

pub struct Ruby {
    layout: Layout,
    vm: u64,
}

enum Lock {
    Global {
        owner: u64,
    },
    /// With the offset of the field that names it.
    Mutex {
        address: u64,
        field: u64,
    },
}

impl Runtime for Ruby {
    fn description() -> Description {
        let symbols = &["ruby_api_version", "ruby_current_vm_ptr", "ruby_vm_at_exit"];
        Description { symbols, frames: Frames::Interpreted, tasks: None }
    }

    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        let number =
            |offset| loaded.address("ruby_api_version").and_then(|at| memory.u32(at, offset));
        let (major, minor) = number(0).zip(number(4)).ok_or(Unreadable::NotNow)?;
        let layout = Layout::of(minor).filter(|_| major == 3).ok_or(Unreadable::UnknownVersion)?;
        // From 3.3 the variable is not exported, but a small function that uses it is.
        let in_code = loaded
            .address("ruby_vm_at_exit")
            .map(|code| code_references::data(memory, code, VM_SEARCH_BYTES));
        let variables =
            loaded.address("ruby_current_vm_ptr").into_iter().chain(in_code.into_iter().flatten());
        let is_vm = |&vm: &u64| {
            memory.pointer(vm, VM_MAIN_THREAD).and_then(|main| memory.word(main, THREAD_VM))
                == Some(vm)
        };
        let vm = variables
            .filter_map(|variable| memory.pointer(variable, 0))
            .find(is_vm)
            .ok_or(Unreadable::NotNow)?;
        Ok(Self { layout, vm })
    }

    fn threads(&self, memory: &Memory) -> Vec<(InnerTid, u64)> {
        let threads = self.ring(memory).filter(|&link| self.is_a_thread(memory, link));
        threads.flat_map(|thread| self.tids(memory, thread).map(move |tid| (tid, thread))).collect()
    }

    fn is_thread(&self, memory: &Memory, thread: u64, tid: InnerTid) -> bool {
        // A native thread is kept for the next one of Ruby's, and the last one has no stack then.
        let has_stack = self
            .context(memory, thread)
            .and_then(|context| memory.pointer(context, CONTEXT_STACK))
            .is_some();
        has_stack && self.tids(memory, thread).any(|own| own == tid)
    }

    fn stack(&self, memory: &Memory, thread: u64) -> RuntimeStack {
        // Both are the same condition variable to the kernel, so a frame tells them apart.
        let mark = self.lock(memory, thread).map(|lock| match lock {
            Lock::Global { .. } => "[global VM lock]",
            Lock::Mutex { .. } => "Mutex#lock",
        });
        let mut frames = Vec::from_iter(mark.map(|name| SourceFrame {
            function: name.into(),
            file: BUILT_IN.into(),
            line: 0,
        }));
        let truncated = self
            .context(memory, thread)
            .and_then(|context| frames::walk(&self.layout, memory, context, &mut frames))
            .is_none();
        let runs =
            vec![Run { place: FrameAnchor::Innermost(&["vm_exec_core", "rb_vm_exec"]), frames }];
        RuntimeStack { runs, truncated, ..RuntimeStack::default() }
    }

    fn awaited(&self, memory: &Memory, thread: u64) -> Option<AwaitedObject> {
        let mut threads = self.ring(memory).filter(|&link| self.is_a_thread(memory, link));
        let (class, owner) = match self.lock(memory, thread)? {
            Lock::Global { owner } => ("the global VM lock", threads.find(|&other| other == owner)),
            Lock::Mutex { address, field } => {
                let holds_it = |&other: &u64| {
                    let held = successors(memory.pointer(other, field + 8), |&mutex| {
                        memory.pointer(mutex, MUTEX_NEXT)
                    });
                    held.take(MAX_HELD_MUTEXES).any(|mutex| mutex == address)
                };
                ("a Ruby Mutex", threads.find(holds_it))
            }
        };
        // musl's place for the id holds part of a pointer under glibc, and the reverse.
        let is_an_id = |tid: &InnerTid| (1..=1 << 22).contains(&tid.0);
        let owner = owner.and_then(|owner| self.tids(memory, owner).find(is_an_id));
        Some(AwaitedObject { relation: Relation::RUNTIME_LOCK, owner, class: class.into() })
    }
}

impl Ruby {
    /// The threads, and the head of their list. Each begins with its link.
    fn ring(&self, memory: &Memory) -> impl Iterator<Item = u64> {
        let main = memory.pointer(self.vm, VM_MAIN_THREAD);
        successors(main, move |&link| memory.pointer(link, 0).filter(|&next| Some(next) != main))
            .take(MAX_THREADS)
    }

    fn is_a_thread(&self, memory: &Memory, link: u64) -> bool {
        memory.word(link, THREAD_VM) == Some(self.vm)
    }

    fn context(&self, memory: &Memory, thread: u64) -> Option<u64> {
        memory
            .pointer(thread, self.layout.thread_context)
            .filter(|&context| memory.word(context, CONTEXT_THREAD) == Some(thread))
    }

    fn tids(&self, memory: &Memory, thread: u64) -> impl Iterator<Item = InnerTid> {
        let native =
            self.layout.thread_native.map_or(Some(thread), |field| memory.pointer(thread, field));
        pthread_tids(
            memory,
            native.and_then(|native| memory.pointer(native, self.layout.thread_id)),
        )
    }

    fn lock(&self, memory: &Memory, thread: u64) -> Option<Lock> {
        let head = self.ring(memory).find(|&link| !self.is_a_thread(memory, link))?;
        let queue = head.wrapping_add(self.layout.lock_queue);
        let links =
            successors(Some(queue), |&link| memory.pointer(link, 0).filter(|&next| next != queue));
        if links.take(MAX_THREADS).any(|link| link.wrapping_sub(thread) < QUEUE_LINK_BYTES) {
            return Some(Lock::Global { owner: memory.word(head, self.layout.lock_owner)? });
        }
        MUTEX_FIELDS.step_by(8).find_map(|field| {
            let object = memory
                .word(thread, field)
                .filter(|&value| value > 0xffff && value.is_multiple_of(8))?;
            let is_mutex = memory.name(memory.pointer(object, DATA_TYPE)?, 0)? == b"mutex";
            is_mutex.then_some(Lock::Mutex { address: memory.word(object, DATA_VALUE)?, field })
        })
    }
}
