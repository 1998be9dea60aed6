//! Names the frames of one of Ruby's threads.

use offtrace_format::{MAX_STACK_FRAMES, MAX_TEXT_BYTES, Text};

use super::super::memory::Memory;
use super::layout::*;
use crate::base::runtime_stack::SourceFrame;

/// In an object's flags.
const TYPE_BITS: u64 = 31;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const INTERNAL: u64 = 26;
/// A string with this flag keeps its content elsewhere, and an array with it does not.
const EMBEDDING_FLAG: u64 = 1 << 13;
const LINE_ENTRY_BYTES: u64 = 12;
/// The first so many instructions have their entries' numbers written out, nine in a word.
const DIRECT_POSITIONS: u64 = 54;
const RANK_BLOCK_BYTES: u64 = 80;

/// Adds them from the leaf on. `None` where the state makes no sense.
pub fn walk(
    layout: &Layout,
    memory: &Memory,
    context: u64,
    frames: &mut Vec<SourceFrame>,
) -> Option<()> {
    let Some(stack) = memory.pointer(context, CONTEXT_STACK) else { return Some(()) };
    let end = stack.checked_add(memory.word(context, CONTEXT_STACK_WORDS)?.checked_mul(8)?)?;
    let first =
        memory.word(context, CONTEXT_FRAME).filter(|frame| (stack..=end).contains(frame))?;
    // The outermost frame is a dummy.
    let count = ((end - first) / layout.frame_bytes).saturating_sub(1);
    for frame in (0..count).map(|depth| first + depth * layout.frame_bytes).take(MAX_STACK_FRAMES) {
        // A function or a block that is written in C has no instruction, and shows among the native frames.
        if let Some((pc, code)) =
            memory.pointer(frame, FRAME_PC).zip(memory.pointer(frame, FRAME_CODE))
        {
            let body = memory.word(typed(memory, code, INTERNAL)?, CODE_BODY)?;
            frames.push(SourceFrame {
                function: string(layout, memory, memory.word(body, BODY_LABEL)?)?,
                file: path(layout, memory, memory.word(body, BODY_PATH)?)?,
                line: line(layout, memory, body, pc).unwrap_or(0),
            });
        }
    }
    (count <= MAX_STACK_FRAMES as u64).then_some(())
}

fn typed(memory: &Memory, object: u64, kind: u64) -> Option<u64> {
    (object.is_multiple_of(8) && memory.word(object, 0)? & TYPE_BITS == kind).then_some(object)
}

/// Where it differs from the real path, it is the first of the two.
fn path(layout: &Layout, memory: &Memory, object: u64) -> Option<Text> {
    if typed(memory, object, ARRAY).is_none() {
        return string(layout, memory, object);
    }
    let is_embedded = memory.word(object, 0)? & EMBEDDING_FLAG != 0;
    let items = if is_embedded { object.checked_add(16)? } else { memory.word(object, 32)? };
    string(layout, memory, memory.word(items, 0)?)
}

fn string(layout: &Layout, memory: &Memory, object: u64) -> Option<Text> {
    let flags = memory.word(typed(memory, object, STRING)?, 0)?;
    let (start, length) = match layout.version {
        _ if flags & EMBEDDING_FLAG != 0 => (memory.word(object, 24)?, memory.word(object, 16)?),
        1 => (object.checked_add(16)?, flags >> 14 & 31),
        _ => (object.checked_add(24)?, memory.word(object, 16)?),
    };
    memory.bytes(start, length, MAX_TEXT_BYTES).map(Text::new)
}

fn line(layout: &Layout, memory: &Memory, body: u64, pc: u64) -> Option<u32> {
    // It points at the next instruction.
    let position = (pc.checked_sub(memory.word(body, BODY_INSTRUCTIONS)?)? / 8).saturating_sub(1);
    let field = |index: u64| memory.word(body, layout.body_lines + 8 * index);
    let (entries, count) = (field(0)?, field(2)? & u64::from(u32::MAX));
    let number = if count > 1 { rank(memory, field(3)?, position)? } else { 1 };
    memory.u32(entries, number.checked_sub(1).filter(|&index| index < count)? * LINE_ENTRY_BYTES)
}

/// How many entries begin up to this position. A bit marks each, and sums are kept for blocks of 512
/// and of 64 bits.
fn rank(memory: &Memory, table: u64, position: u64) -> Option<u64> {
    let Some(later) = position.checked_sub(DIRECT_POSITIONS) else {
        return Some(memory.word(table, position / 9 * 8)? >> (position % 9 * 7) & 127);
    };
    let block = table.wrapping_add(DIRECT_POSITIONS / 9 * 8 + later / 512 * RANK_BLOCK_BYTES);
    let (word, bit) = (later % 512 / 64, later % 64);
    let in_earlier_words = match word {
        0 => 0,
        _ => memory.word(block, 8)? >> ((word - 1) * 9) & 511,
    };
    let in_word = (memory.word(block, 16 + 8 * word)? << (63 - bit)).count_ones();
    Some(u64::from(memory.u32(block, 0)?) + in_earlier_words + u64::from(in_word))
}
