//! Walks CPython's threads and names their frames.

use std::iter::successors;

use offtrace_format::{MAX_STACK_FRAMES, MAX_TEXT_BYTES, Text};
use rustc_hash::FxHashSet;

use super::super::language::MAX_THREADS;
use super::super::memory::Memory;
use super::layout::Layout;
use super::lines;
use crate::base::runtime_stack::{FrameAnchor, Run, RuntimeStack, SourceFrame};

const IN_TURN: FrameAnchor = FrameAnchor::InTurn("_PyEval_EvalFrameDefault");
const MAX_INTERPRETERS: usize = 256;
const MAX_LINE_TABLE_BYTES: usize = 1 << 20;
/// From this `owner` on, a frame is no function's. It lies on the C stack, and marks a call from C.
pub const FIRST_ENTRY_OWNER: u8 = 3;

impl Layout {
    /// Those of all interpreters.
    pub fn thread_states(&self, memory: &Memory) -> impl Iterator<Item = u64> {
        let chain = move |first, next| successors(first, move |&at| memory.pointer(at, next));
        let interpreters = chain(memory.pointer(self.interpreters, 0), self.interpreter_next);
        let threads = interpreters
            .take(MAX_INTERPRETERS)
            .flat_map(move |at| chain(memory.pointer(at, self.threads_head), self.thread_next));
        threads.take(MAX_THREADS)
    }

    pub fn stack(&self, memory: &Memory, thread: u64) -> RuntimeStack {
        let (mut runs, mut frames) = (Vec::new(), Vec::new());
        let truncated = self.walk(memory, thread, &mut runs, &mut frames).is_none();
        // Without its end, the last run belongs below whatever came before it.
        if !frames.is_empty() {
            runs.push(Run { place: IN_TURN, frames });
        }
        RuntimeStack { runs, truncated, ..RuntimeStack::default() }
    }

    pub fn current_frame(&self, memory: &Memory, thread: u64) -> Option<u64> {
        let is_in_cframe = matches!(self.version, 11 | 12);
        let holder = if is_in_cframe { memory.word(thread, self.cframe)? } else { thread };
        memory.word(holder, self.current_frame)
    }

    /// Moves `frames` to `runs` at each call from C. `None` where the state makes no sense.
    fn walk(
        &self,
        memory: &Memory,
        thread: u64,
        runs: &mut Vec<Run>,
        frames: &mut Vec<SourceFrame>,
    ) -> Option<()> {
        let (mut frame, mut seen) = (self.current_frame(memory, thread)?, FxHashSet::default());
        // Each call of the interpreter has one of these among its locals.
        let mut cframe = memory.word(thread, self.cframe);
        while frame != 0 {
            if !seen.insert(frame) || seen.len() > MAX_STACK_FRAMES {
                return None;
            }
            let owner = memory.u8(frame, self.frame_owner)?;
            let is_entry_marker = self.version >= 12 && owner >= FIRST_ENTRY_OWNER;
            if !is_entry_marker {
                // A specialized call of a class runs a helper that no traceback shows either.
                let source = self.source_frame(memory, frame)?;
                frames.extend((source.file.as_bytes() != b"__init__").then_some(source));
            }
            let place = match self.version {
                9 => Some(IN_TURN),
                11 if owner == 0 => None,
                10 | 11 => {
                    let own = cframe?;
                    cframe = memory.word(own, self.cframe_previous);
                    Some(FrameAnchor::Interpreted(own))
                }
                _ => is_entry_marker.then_some(FrameAnchor::Interpreted(frame)),
            };
            runs.extend(place.map(|place| Run { place, frames: std::mem::take(frames) }));
            frame = memory.word(frame, self.frame_previous)?;
        }
        Some(())
    }

    pub fn source_frame(&self, memory: &Memory, frame: u64) -> Option<SourceFrame> {
        // From 3.14 the lowest bits are a tag.
        let code = self.object(memory, memory.word(frame, self.frame_code)? & !3, b"code")?;
        Some(SourceFrame {
            function: self.text(memory, memory.word(code, self.code_name)?)?,
            file: self.text(memory, memory.word(code, self.code_filename)?)?,
            line: self.line(memory, frame, code).unwrap_or(0),
        })
    }

    fn line(&self, memory: &Memory, frame: u64, code: u64) -> Option<u32> {
        let offset = match self.version {
            9 => memory.u32(frame, self.frame_instruction)?.into(),
            10 => 2 * u64::from(memory.u32(frame, self.frame_instruction)?),
            _ => {
                let instruction = memory.word(frame, self.frame_instruction)?;
                let bytecode = match self.bytecode_copies {
                    Some((index, copies)) => memory.word(
                        memory.word(code, copies)?,
                        8 + 8 * u64::from(memory.u32(frame, index)?),
                    )?,
                    None => code.checked_add(self.code_bytecode)?,
                };
                instruction.checked_sub(bytecode)?
            }
        };
        let table = self.object(memory, memory.word(code, self.code_line_table)?, b"bytes")?;
        let (start, size) =
            (table.checked_add(self.bytes_value)?, memory.word(table, self.bytes_size)?);
        let table = memory.bytes(start, size, MAX_LINE_TABLE_BYTES)?;
        let first = memory.u32(code, self.code_first_line)?;
        (i64::from(first) + lines::line_distance(self.version, &table, offset)?).try_into().ok()
    }

    /// The address, if an object of that type is there. So no other memory is taken for a name.
    pub fn object(&self, memory: &Memory, address: u64, type_name: &[u8]) -> Option<u64> {
        (self.type_of(memory, address)? == type_name).then_some(address)
    }

    pub fn type_of(&self, memory: &Memory, address: u64) -> Option<Vec<u8>> {
        memory.name(memory.word(address, self.object_type)?, self.type_name)
    }

    pub fn text(&self, memory: &Memory, address: u64) -> Option<Text> {
        let address = self.object(memory, address, b"str")?;
        let state = memory.u32(address, self.text_state)? >> self.text_kind_bit;
        let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
        if !is_compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let start =
            address.checked_add(if is_ascii { self.ascii_value } else { self.unicode_value })?;
        let length = memory.word(address, self.text_length)?.min(MAX_TEXT_BYTES as u64 / 4);
        let units = memory.bytes(start, length * width, MAX_TEXT_BYTES)?;
        let character = |unit: &[u8]| {
            let number = unit.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(units.chunks(width as usize).map(character).collect::<String>().as_str().into())
    }
}
