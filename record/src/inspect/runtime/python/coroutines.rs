//! Follows a chain of awaits: a suspended coroutine has what it awaits on top of its frame's values.

use super::super::memory::Memory;
use super::layout::Layout;

const MAX_DEPTH: usize = 256;
const MAX_VALUES: u64 = 1024;
/// Offsets in bytes, for the builds with a GIL.
const OBJECT_HEADER: u64 = 16;
const STACK_TOP: u64 = 64;

/// The frame of a coroutine that waits.
#[derive(Clone, Copy)]
pub struct Suspended {
    pub frame: u64,
    /// Its variables begin here, and its stack of values follows them.
    first_value: u64,
    value_count: u64,
}

impl Suspended {
    pub fn values(self, memory: &Memory) -> impl Iterator<Item = u64> {
        // From 3.14 the lowest bits are a tag.
        memory.words(self.first_value, self.value_count).map(|value| value & !3)
    }
}

/// From the outermost on. It is empty for a coroutine that runs, is done or has yet to start.
pub fn chain(layout: &Layout, memory: &Memory, coroutine: u64) -> Vec<Suspended> {
    let awaited = |outer: &Suspended| {
        let top = memory.word(outer.first_value, 8 * outer.value_count.checked_sub(1)?)? & !3;
        let wrapped = layout.object(memory, top, b"coroutine_wrapper");
        suspended(
            layout,
            memory,
            wrapped.map_or(Some(top), |at| memory.word(at, layout.object_type + 8))?,
        )
    };
    std::iter::successors(suspended(layout, memory, coroutine), awaited).take(MAX_DEPTH).collect()
}

fn suspended(layout: &Layout, memory: &Memory, object: u64) -> Option<Suspended> {
    layout.type_of(memory, object).filter(|name| name == b"coroutine" || name == b"generator")?;
    // Without the GIL, every object has a longer header.
    let object = object.checked_add(layout.object_type + 8 - OBJECT_HEADER)?;
    let is_suspended =
        |base, offset| memory.u8(base, offset).is_some_and(|state| state.cast_signed() == -1);
    let (frame, variables, end) = match layout.version {
        9 => {
            let frame = memory.pointer(object, OBJECT_HEADER)?;
            memory.u32(frame, layout.frame_instruction).filter(|last| last.cast_signed() >= 0)?;
            (frame, 360, memory.pointer(frame, 72)?)
        }
        10 => {
            let frame =
                memory.pointer(object, OBJECT_HEADER).filter(|&frame| is_suspended(frame, 108))?;
            (
                frame,
                352,
                memory.word(frame, 64)?.checked_add(8 * u64::from(memory.u32(frame, 80)?))?,
            )
        }
        version => {
            let (state, frame) = if version == 11 { (75, 80) } else { (67, 72) };
            let frame = object.checked_add(frame).filter(|_| is_suspended(object, state))?;
            match version {
                14.. => (frame, 80, memory.word(frame, STACK_TOP)?),
                _ => (
                    frame,
                    72,
                    frame.checked_add(72 + 8 * u64::from(memory.u32(frame, STACK_TOP)?))?,
                ),
            }
        }
    };
    let first_value = frame.checked_add(variables)?;
    let value_count =
        Some(end.checked_sub(first_value)? / 8).filter(|&count| count <= MAX_VALUES)?;
    Some(Suspended { frame, first_value, value_count })
}
