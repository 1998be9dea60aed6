//! Reads where a Go program's goroutines wait.

mod functions;
mod holders;
mod layout;
mod stacks;

use std::ops::Range;
use std::sync::Arc;

use offtrace_format::{Nanos, Pid};
use rustc_hash::FxHashMap;

use super::language::{Description, Frames, LoadedRuntime, Runtime, Unreadable};
use super::memory::Memory;
use super::task_groups::{Task, TaskGroups};
use crate::base::host::proc;
use crate::base::runtime_stack::{TaskStack, WaitingTasks};
use functions::FunctionTable;
use holders::{Candidate, Holders};
use layout::Layout;
use stacks::{MachineFrame, Stacks};

/// Of more, every so-manyth is read.
const MAX_READ: usize = 1 << 14;
/// The memory of so many is kept at a time.
const BATCH: usize = 256;
const RUNNABLE: u32 = 1;
const IN_SYSTEM_CALL: u32 = 3;
const WAITING: u32 = 4;
const PREEMPTED: u32 = 9;
/// The collector adds this to a status while it scans the stack.
const SCANNED: u32 = 0x1000;
/// What a goroutine waits for is among the values of its innermost frames.
const PARKING_FRAMES: usize = 4;
/// In a `runtime.pollDesc`: the descriptor, and the words among which are those of its reader and writer.
const POLL_DESCRIPTOR: u64 = 8;
const POLL_WORDS: u64 = 6;

/// All that changes when a goroutine has run.
#[derive(Clone, PartialEq, Eq)]
struct Parking {
    id: u64,
    run_count: u8,
    status: u32,
    pc: u64,
    stack: Range<u64>,
}

pub struct Go {
    table: FunctionTable,
    layout: Layout,
    stacks: Stacks,
    holders: Holders,
    /// By the address of each goroutine that did not run at the last reading.
    parked: FxHashMap<u64, Task<Parking>>,
}

impl Runtime for Go {
    fn description() -> Description {
        Description {
            symbols: &[".go.buildinfo", ".go.module", ".noptrdata"],
            frames: Frames::Native,
            tasks: Some("go"),
        }
    }

    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        let data = loaded
            .address(".go.module")
            .or(loaded.address(".noptrdata"))
            .ok_or(Unreadable::UnknownVersion)?;
        let table = FunctionTable::find(memory, data);
        // The process may have ended, or have yet to relocate its data.
        let is_running = || proc::threads(Pid(memory.tid.0)).len() > 1;
        let unknown = || if is_running() { Unreadable::UnknownVersion } else { Unreadable::NotNow };
        let table = table.ok_or_else(unknown)?;
        let layout = Layout::read(memory, &table).ok_or_else(unknown)?.ok_or(Unreadable::NotNow)?;
        let (stacks, holders, parked) = Default::default();
        Ok(Self { table, layout, stacks, holders, parked })
    }

    fn tasks(&mut self, memory: &Memory, now: Nanos) -> Option<Vec<WaitingTasks>> {
        let list = layout::goroutines(memory, self.layout.all)?;
        let list = memory.table(list.start, list.end - list.start, usize::MAX)?;
        let all: &[[u8; 8]] = list.as_chunks().0;
        let (step, mut earlier) =
            (all.len().div_ceil(MAX_READ).max(1) | 1, std::mem::take(&mut self.parked));
        let mut groups = TaskGroups::new();
        self.stacks.forget_if_full();
        for batch in all.chunks(BATCH * step) {
            let memory = &memory.afresh();
            for g in batch.iter().step_by(step).copied().map(u64::from_le_bytes) {
                let Some(parking) = self.parking(memory, g) else { continue };
                let known = earlier.remove(&g).filter(|task| task.detail == parking);
                let Some(task) = known.or_else(|| self.read_goroutine(memory, g, parking, now))
                else {
                    continue;
                };
                if !is_the_runtimes_own(&task.stack) {
                    groups.add(&task, step as u32);
                }
                self.parked.insert(g, task);
            }
        }
        let Self { table, stacks, holders, .. } = self;
        Some(groups.finish(|waiter, other| {
            let (frames, _) =
                stacks.walk(memory, table, other.detail.pc, other.detail.stack.clone());
            let candidate = Candidate { memory, table, stacks, frames: &frames };
            match is_in(&waiter.stack, b"runtime.chansend") {
                true => holders::of_channel(waiter, other, &candidate),
                false => holders.of_mutex(waiter, &candidate),
            }
        }))
    }
}

impl Go {
    /// `None` for one that runs or has ended.
    fn parking(&self, memory: &Memory, g: u64) -> Option<Parking> {
        let (layout, status) = (&self.layout, memory.u32(g, self.layout.status)? & !SCANNED);
        let (pc, sp) = match status {
            RUNNABLE | WAITING | PREEMPTED => (layout.pc, layout.sp),
            IN_SYSTEM_CALL => (layout.syscall_pc, layout.syscall_sp),
            _ => return None,
        };
        let stack = memory.word(g, sp)?..memory.word(g, layout.stack_top)?;
        Some(Parking {
            id: memory.word(g, layout.id)?,
            run_count: memory.u8(g, layout.run_count)?,
            status,
            pc: memory.word(g, pc)?,
            stack,
        })
    }

    /// `None` if it has run meanwhile.
    fn read_goroutine(
        &mut self,
        memory: &Memory,
        g: u64,
        parking: Parking,
        now: Nanos,
    ) -> Option<Task<Parking>> {
        let (frames, is_whole) =
            self.stacks.walk(memory, &self.table, parking.pc, parking.stack.clone());
        let stack: Arc<TaskStack> = self.stacks.named(&frames, is_whole);
        let is_waiting = parking.status == WAITING;
        let wanted = is_waiting.then(|| self.wanted(memory, g, &stack, &frames)).flatten();
        let socket = (is_waiting && is_in(&stack, b"runtime.netpollblock"))
            .then(|| socket(memory, g, &frames))
            .flatten();
        self.parking(&memory.afresh(), g).filter(|after| *after == parking)?;
        let is_runnable = matches!(parking.status, RUNNABLE | PREEMPTED);
        Some(Task { stack, is_runnable, since: now, socket, wanted, detail: parking })
    }

    /// The semaphore of a mutex, or a channel that has no room. The record of a wait begins with its goroutine.
    fn wanted(
        &self,
        memory: &Memory,
        g: u64,
        stack: &TaskStack,
        frames: &[MachineFrame],
    ) -> Option<u64> {
        if is_in(stack, b"runtime.chansend") {
            return memory
                .pointer(memory.pointer(g, self.layout.waiting)?, self.layout.waiter_channel);
        }
        let mut machinery = stack.frames.iter().take_while(|frame| holders::is_machinery(frame));
        machinery.find(|frame| frame.function.as_bytes().ends_with(b"Lock"))?;
        let records =
            parking_values(memory, frames).filter(|&record| memory.word(record, 0) == Some(g));
        records
            .filter_map(|record| memory.pointer(record, self.layout.waiter_element))
            .find(|element| element.is_multiple_of(4))
    }
}

fn is_in(stack: &TaskStack, function: &[u8]) -> bool {
    stack.frames.iter().take(PARKING_FRAMES).any(|frame| frame.function.as_bytes() == function)
}

/// Such as the collector's workers.
fn is_the_runtimes_own(stack: &TaskStack) -> bool {
    !stack.truncated
        && stack.frames.iter().all(|frame| {
            [&b"runtime."[..], b"unique."]
                .iter()
                .any(|own| frame.function.as_bytes().starts_with(own))
        })
}

/// Those that can be pointers to what lies outside its stack.
fn parking_values<'a>(memory: &'a Memory, frames: &'a [MachineFrame]) -> impl Iterator<Item = u64> {
    let end = frames.last().map_or(0, |root| root.memory.end);
    let words = frames.iter().take(PARKING_FRAMES).flat_map(|frame| {
        memory.words(frame.memory.start, ((frame.memory.end - frame.memory.start) / 8).min(32))
    });
    words.filter(move |&word| {
        word > u32::MAX.into()
            && word.is_multiple_of(8)
            && !(frames[0].memory.start..end).contains(&word)
    })
}

/// The inode of the socket whose `pollDesc` names the goroutine as its reader or its writer.
fn socket(memory: &Memory, g: u64, frames: &[MachineFrame]) -> Option<u64> {
    let names_it = |&at: &u64| {
        memory.word(at, POLL_DESCRIPTOR).is_some_and(|number| number < 1 << 24)
            && memory.words(at, POLL_WORDS).skip(3).any(|word| word == g)
    };
    let number = memory.u32(parking_values(memory, frames).find(names_it)?, POLL_DESCRIPTOR)?;
    let target = String::from_utf8(proc::descriptor_target(memory.tid, number)?).ok()?;
    target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
