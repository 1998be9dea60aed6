//! Reads where asyncio's tasks wait, and which of them holds the lock that others want.

use std::ops::Range;
use std::sync::Arc;

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::super::memory::Memory;
use super::super::task_groups::{Holding, Task, TaskGroups, is_past};
use super::coroutines::{Suspended, chain};
use super::layout::Layout;
use super::task_list::TaskList;
use crate::base::runtime_stack::{SourceFrame, TaskStack, WaitingTasks};

/// Of more, every so-manyth is read.
const MAX_READ: usize = 1 << 14;
/// The memory of so many is kept at a time.
const BATCH: usize = 512;
/// A task has its coroutine in one of these.
const COROUTINE_FIELDS: Range<u64> = 64..192;
const LOCKS_FILE: &[u8] = b"/asyncio/locks.py";
/// A process without a loop is searched ever more rarely, up to this.
const MAX_SEARCH_PAUSE: Nanos = Nanos::from_millis(8000);

#[derive(Default)]
pub struct AsyncioTasks {
    list: Option<TaskList>,
    next_search: Nanos,
    search_pause: Nanos,
    coroutine_field: Option<u64>,
    /// By the task and its innermost frame.
    waits: FxHashMap<(u64, u64), (Arc<TaskStack>, Nanos)>,
}

impl AsyncioTasks {
    pub fn read(
        &mut self,
        layout: &Layout,
        memory: &Memory,
        now: Nanos,
    ) -> Option<Vec<WaitingTasks>> {
        if self.list.is_none() && now >= self.next_search {
            self.list = TaskList::find(layout, memory);
            self.next_search = now + self.search_pause;
            self.search_pause = (self.search_pause + Nanos::from_millis(100)).min(MAX_SEARCH_PAUSE);
        }
        let all = self.list.as_ref()?.tasks(layout, memory);
        let (step, earlier) =
            (all.len().div_ceil(MAX_READ).max(1), std::mem::take(&mut self.waits));
        let (mut groups, mut stacks, mut names) =
            (TaskGroups::new(), FxHashSet::default(), FxHashMap::default());
        for batch in all.chunks(BATCH * step) {
            let memory = &memory.afresh();
            for &task in batch.iter().step_by(step) {
                let frames = self
                    .coroutine(layout, memory, task)
                    .map(|at| chain(layout, memory, at))
                    .unwrap_or_default();
                let Some(&leaf) = frames.last() else { continue };
                let stack = stack(layout, memory, &frames, &mut names);
                let stack = stacks.get(&stack).cloned().unwrap_or_else(|| Arc::new(stack));
                stacks.insert(Arc::clone(&stack));
                let known = earlier.get(&(task, leaf.frame)).filter(|(known, _)| *known == stack);
                let since = known.map_or(now, |&(_, since)| since);
                self.waits.insert((task, leaf.frame), (stack.clone(), since));
                let wanted = stack
                    .frames
                    .first()
                    .filter(|leaf| is_acquire(leaf))
                    .and_then(|_| leaf.values(memory).next());
                groups.add(
                    &Task {
                        stack,
                        is_runnable: false,
                        since,
                        socket: None,
                        wanted,
                        detail: frames,
                    },
                    step as u32,
                );
            }
        }
        Some(groups.finish(|waiter, other| holding(layout, memory, waiter, other)))
    }

    fn coroutine(&mut self, layout: &Layout, memory: &Memory, task: u64) -> Option<u64> {
        let is_coroutine = |&field: &u64| {
            memory
                .pointer(task, field)
                .and_then(|at| layout.object(memory, at, b"coroutine"))
                .is_some()
        };
        if self.coroutine_field.is_none() {
            let task = layout.object(memory, task, b"_asyncio.Task");
            self.coroutine_field =
                task.and_then(|_| COROUTINE_FIELDS.step_by(8).find(is_coroutine));
        }
        memory.pointer(task, self.coroutine_field?)
    }
}

/// `names` is by a frame's code and instruction.
fn stack(
    layout: &Layout,
    memory: &Memory,
    frames: &[Suspended],
    names: &mut FxHashMap<[Option<u64>; 2], Option<SourceFrame>>,
) -> TaskStack {
    let mut name = |&Suspended { frame, .. }: &Suspended| {
        let place =
            [layout.frame_code, layout.frame_instruction].map(|field| memory.word(frame, field));
        names.entry(place).or_insert_with(|| layout.source_frame(memory, frame)).clone()
    };
    let named = Vec::from_iter(frames.iter().rev().map_while(&mut name));
    TaskStack { truncated: named.len() < frames.len(), frames: named }
}

fn is_acquire(frame: &SourceFrame) -> bool {
    frame.file.as_bytes().ends_with(LOCKS_FILE) && frame.function.as_bytes().ends_with(b"acquire")
}

/// Inside `async with`, a frame keeps the lock's `__aexit__`: as a bound method, or from 3.14 as a
/// function beside the lock.
fn holding(
    layout: &Layout,
    memory: &Memory,
    waiter: &Task<Vec<Suspended>>,
    other: &Task<Vec<Suspended>>,
) -> Option<Holding> {
    let is_exit = |pair: &[u64]| match layout.type_of(memory, pair[0]).as_deref() {
        Some(b"method") => memory.word(pair[0], layout.object_type + 16) == waiter.wanted,
        Some(b"function") => layout.version >= 14 && Some(pair[1]) == waiter.wanted,
        _ => false,
    };
    let caller = waiter
        .stack
        .frames
        .iter()
        .position(|frame| !frame.file.as_bytes().ends_with(LOCKS_FILE))?;
    // With `async with`, a task that is past the line may be past the block too.
    let calls_acquire = caller == 1;
    match other
        .detail
        .iter()
        .any(|frame| Vec::from_iter(frame.values(memory)).windows(2).any(is_exit))
    {
        true => Some(Holding::SameObject),
        false => (calls_acquire && is_past(&waiter.stack, caller, &other.stack))
            .then_some(Holding::SameFunction),
    }
}
