//! Walks the stack of a goroutine that does not run.

use std::ops::Range;
use std::sync::Arc;

use offtrace_format::MAX_STACK_FRAMES;
use rustc_hash::FxHashMap;

use super::super::memory::Memory;
use super::functions::FunctionTable;
use crate::base::runtime_stack::{SourceFrame, TaskStack};

/// Past either, all that is kept is dropped.
const MAX_CALL_SITES: usize = 1 << 15;
const MAX_STACKS: usize = 1 << 12;
const ROOT: &[u8] = b"runtime.goexit";

struct CallSite {
    frame_bytes: u64,
    frames: Vec<SourceFrame>,
}

/// One function's part of a stack, with all that is inlined into it.
pub struct MachineFrame {
    pub pc: u64,
    pub memory: Range<u64>,
}

#[derive(Default)]
pub struct Stacks {
    call_sites: FxHashMap<u64, Option<CallSite>>,
    /// By their return addresses, and whether they are whole.
    known: FxHashMap<(Vec<u64>, bool), Arc<TaskStack>>,
}

impl Stacks {
    pub fn forget_if_full(&mut self) {
        if self.call_sites.len() > MAX_CALL_SITES || self.known.len() > MAX_STACKS {
            *self = Self::default();
        }
    }

    /// The innermost is first. Also returns whether the root was reached.
    pub fn walk(
        &mut self,
        memory: &Memory,
        table: &FunctionTable,
        mut pc: u64,
        stack: Range<u64>,
    ) -> (Vec<MachineFrame>, bool) {
        let (mut frames, mut sp) = (Vec::new(), stack.start);
        while frames.len() < MAX_STACK_FRAMES && sp <= stack.end {
            let describe = || {
                let (inside, function) =
                    (pc.checked_sub(1)?, table.at(memory, pc.checked_sub(1)?)?);
                Some(CallSite {
                    frame_bytes: table.frame_bytes(memory, function, inside)?,
                    frames: table.frames(memory, function, inside)?,
                })
            };
            let Some(site) = self.call_sites.entry(pc).or_insert_with(describe) else { break };
            if site.frames.last().is_some_and(|frame| frame.function.as_bytes() == ROOT) {
                return (frames, true);
            }
            let end = sp.saturating_add(site.frame_bytes);
            frames.push(MachineFrame { pc, memory: sp..end });
            // aarch64 saves the return address at the bottom of a frame.
            let (slot, next) = if cfg!(target_arch = "aarch64") {
                (sp, end)
            } else {
                (end, end.saturating_add(8))
            };
            let Some(caller) = memory.word(slot, 0).filter(|_| next > sp) else { break };
            (pc, sp) = (caller, next);
        }
        (frames, false)
    }

    /// Of a frame that has been walked.
    pub fn source_frames(&self, frame: &MachineFrame) -> &[SourceFrame] {
        self.call_sites.get(&frame.pc).and_then(Option::as_ref).map_or(&[], |site| &site.frames)
    }

    pub fn named(&mut self, frames: &[MachineFrame], is_whole: bool) -> Arc<TaskStack> {
        let key = (Vec::from_iter(frames.iter().map(|frame| frame.pc)), is_whole);
        self.known.get(&key).cloned().unwrap_or_else(|| {
            let frames =
                frames.iter().flat_map(|frame| self.source_frames(frame)).cloned().collect();
            Arc::clone(
                self.known.entry(key).or_insert(TaskStack { frames, truncated: !is_whole }.into()),
            )
        })
    }
}
