//! Tells which goroutine most likely holds a mutex, or a place in a channel. Go keeps no owner.
//!
//! The holder of a mutex is between a `Lock` and an `Unlock` in one of its functions, and that function
//! refers to the mutex or is the waiter's own.

use offtrace_format::Text;
use rustc_hash::FxHashMap;

use super::super::code_references;
use super::super::memory::Memory;
use super::super::task_groups::{Holding, Task, is_past};
use super::functions::{Function, FunctionTable};
use super::stacks::{MachineFrame, Stacks};
use crate::base::runtime_stack::SourceFrame;

/// A lock's semaphore lies so far into it at most, and the lock so far into the structure that it guards.
const LOCK_BYTES: u64 = 24;
const STRUCTURE_BYTES: u64 = 256;
const MAX_FRAME_WORDS: u64 = 128;
const MAX_FUNCTIONS: usize = 1 << 12;

/// A call that takes or releases a lock. A deferred `Unlock` is none.
struct LockCall {
    /// The function that it is written in, which may have been inlined.
    function: Text,
    line: u32,
    takes: bool,
}

#[derive(Default)]
struct Code {
    lock_calls: Vec<LockCall>,
    variables: Vec<u64>,
}

/// By each function's entry.
#[derive(Default)]
pub struct Holders(FxHashMap<u64, Code>);

/// What both searches are given of the other goroutine.
pub struct Candidate<'a> {
    pub memory: &'a Memory,
    pub table: &'a FunctionTable,
    pub stacks: &'a Stacks,
    pub frames: &'a [MachineFrame],
}

pub fn is_machinery(frame: &SourceFrame) -> bool {
    [&b"runtime."[..], b"sync.", b"internal/"]
        .iter()
        .any(|package| frame.function.as_bytes().starts_with(package))
}

fn words<'a>(memory: &'a Memory, frame: &MachineFrame) -> impl Iterator<Item = u64> + use<'a> {
    // A function keeps its arguments at the bottom of its caller's frame.
    memory.words(
        frame.memory.start,
        ((frame.memory.end - frame.memory.start) / 8 + 8).min(MAX_FRAME_WORDS),
    )
}

impl Holders {
    pub fn of_mutex<T>(&mut self, waiter: &Task<T>, other: &Candidate) -> Option<Holding> {
        if self.0.len() > MAX_FUNCTIONS {
            self.0.clear();
        }
        let (semaphore, own) =
            (waiter.wanted?, waiter.stack.frames.iter().find(|frame| !is_machinery(frame))?);
        let rate = |frame: &MachineFrame| {
            let function = other.table.at(other.memory, frame.pc - 1)?;
            let code = self.0.entry(function.entry).or_insert_with(|| Code::read(other, function));
            let locker = other
                .stacks
                .source_frames(frame)
                .iter()
                .find(|source| code.is_locked_at(source))?;
            let refers_to_it =
                code.variables.iter().any(|&at| semaphore.wrapping_sub(at) < LOCK_BYTES)
                    || words(other.memory, frame)
                        .any(|at| semaphore.wrapping_sub(at) < STRUCTURE_BYTES);
            refers_to_it
                .then_some(Holding::SameObject)
                .or((locker.function == own.function).then_some(Holding::SameFunction))
        };
        other.frames.iter().filter_map(rate).max()
    }
}

/// One that has sent and not taken back is past the sender's line, or was started there. A receiver
/// has the channel on its stack.
pub fn of_channel<T>(waiter: &Task<T>, other: &Task<T>, candidate: &Candidate) -> Option<Holding> {
    let depth = waiter.stack.frames.iter().position(|frame| !is_machinery(frame))?;
    let sender = waiter.stack.frames[depth].function.as_bytes();
    let is_its_closure = |frame: &SourceFrame| {
        frame
            .function
            .as_bytes()
            .strip_prefix(sender)
            .is_some_and(|rest| rest.starts_with(b".func"))
    };
    let is_related = is_past(&waiter.stack, depth, &other.stack)
        || other.stack.frames.iter().any(is_its_closure);
    let has_it = || {
        candidate
            .frames
            .iter()
            .any(|frame| words(candidate.memory, frame).any(|word| Some(word) == waiter.wanted))
    };
    // Whoever has made the channel has it too, and most often waits for all the others.
    let waits_for_others = other
        .stack
        .frames
        .iter()
        .any(|frame| frame.function.as_bytes().ends_with(b"(*WaitGroup).Wait"));
    (!waits_for_others && (is_related || has_it())).then_some(if is_related {
        Holding::SameObject
    } else {
        Holding::SameFunction
    })
}

impl Code {
    fn read(&Candidate { memory, table, .. }: &Candidate, function: Function) -> Self {
        let length = function.end.saturating_sub(function.entry);
        let lock_call = |(at, target): (u64, u64)| {
            let callee = table.at(memory, target).filter(|callee| callee.entry == target)?;
            let name = table.name(memory, callee)?.to_utf8();
            let (_, method) = name
                .trim_start_matches("internal/")
                .strip_prefix("sync.(*")?
                .split_once("Mutex).")?;
            let SourceFrame { function, line, .. } = table
                .frames(memory, function, at)?
                .into_iter()
                .find(|frame| !is_machinery(frame))?;
            Some(LockCall { function, line, takes: !method.to_lowercase().contains("unlock") })
        };
        // The read lock's slow path is inlined, and calls no method.
        let read_lock = |(at, target): (u64, u64)| {
            table.at(memory, target).filter(|callee| callee.entry == target)?;
            let frames = table.frames(memory, function, at)?;
            frames.first().filter(|frame| frame.function.as_bytes() == b"sync.(*RWMutex).RLock")?;
            let SourceFrame { function, line, .. } =
                frames.into_iter().find(|frame| !is_machinery(frame))?;
            Some(LockCall { function, line, takes: true })
        };
        let calls = code_references::calls(memory, function.entry, length).into_iter();
        let mut lock_calls =
            Vec::from_iter(calls.filter_map(|call| lock_call(call).or_else(|| read_lock(call))));
        lock_calls.sort_by_key(|call| call.line);
        let variables = if lock_calls.is_empty() {
            Vec::new()
        } else {
            code_references::data(memory, function.entry, length)
        };
        Self { lock_calls, variables }
    }

    /// An `Unlock` on an earlier line may be that of an early return, if another follows.
    fn is_locked_at(&self, frame: &SourceFrame) -> bool {
        let own = || self.lock_calls.iter().filter(|call| call.function == frame.function);
        let before = || own().filter(|call| call.line < frame.line);
        let is_released_later =
            own().find(|call| call.line > frame.line).is_some_and(|call| !call.takes);
        before()
            .next_back()
            .is_some_and(|last| last.takes || is_released_later && before().any(|call| call.takes))
    }
}
