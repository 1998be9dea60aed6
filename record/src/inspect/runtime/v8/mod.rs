//! Names JavaScript frames. Whether it is interpreted or optimized, each keeps its function beside its
//! frame pointer.
//!
//! The copy of a stack is older than the reading of the heap, and a collection may have put another
//! function in that place. So a function counts only if it has the context that the frame had.

mod layout;

use std::iter::successors;

use offtrace_format::{MAX_TEXT_BYTES, Text};

use super::language::{Description, Frames, LoadedRuntime, Runtime, Unreadable};
use super::memory::Memory;
use crate::base::runtime_stack::{CompiledFrame, FrameAnchor, Run, RuntimeStack, SourceFrame};
use layout::Layout;

/// Classes and built-in constructors have the types that follow that of a plain function.
const FUNCTION_TYPES: u16 = 17;
const CONTEXT_PREVIOUS: u64 = 24;
const MAX_CONTEXTS: usize = 8;
/// From so many on, a scope keeps its variables' names in one table.
const MAX_INLINE_NAMES: u64 = 75;
/// The name, or else the one inferred from an assignment, is among so many words behind the variables.
const NAME_SLOTS: u64 = 4;
const MAX_STRING_DEPTH: usize = 8;
/// In a string's type.
const SHAPE_BITS: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONCATENATED: u16 = 1;
const THIN: u16 = 5;
const ONE_BYTE_BIT: u16 = 8;
/// Stands in for the script of a built-in function.
const BUILT_IN: &str = "[javascript]";

pub struct V8(Layout);

impl Runtime for V8 {
    fn description() -> Description {
        Description {
            symbols: &["v8dbg_off_fp_function", "v8dbg_*"],
            frames: Frames::Linked,
            tasks: None,
        }
    }

    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        // The mapping of the code comes before that of the data.
        loaded
            .address("v8dbg_off_fp_function")
            .and_then(|at| memory.u32(at, 0))
            .filter(|&value| value != 0)
            .ok_or(Unreadable::NotNow)?;
        Layout::read(loaded, memory).map(Self).ok_or(Unreadable::UnknownVersion)
    }

    fn stack_from(&self, memory: &Memory, frames: &[CompiledFrame]) -> Option<RuntimeStack> {
        let heap = Heap { layout: &self.0, memory };
        let run = |frame: &CompiledFrame| {
            Some(Run {
                place: FrameAnchor::Instead(frame.sp),
                frames: vec![heap.function_at(frame.fp)?],
            })
        };
        Some(RuntimeStack {
            runs: frames.iter().filter_map(run).collect(),
            ..RuntimeStack::default()
        })
    }
}

/// Its pointers have the lowest bit set. Other words hold a small number in their upper half.
struct Heap<'a> {
    layout: &'a Layout,
    memory: &'a Memory,
}

impl Heap<'_> {
    fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.word((object & 3 == 1).then(|| object - 1)?, offset)
    }

    fn type_of(&self, object: u64) -> Option<u16> {
        let map = self.field(object, 0).filter(|map| map & 3 == 1)?;
        self.memory.u16(map - 1, self.layout.map_type)
    }

    fn typed_field(&self, object: u64, offset: u64, kind: u16) -> Option<u64> {
        self.field(object, offset).filter(|&value| self.type_of(value) == Some(kind))
    }

    fn function_at(&self, fp: u64) -> Option<SourceFrame> {
        let (layout, slot) =
            (self.layout, |offset| self.memory.stack_word(fp.wrapping_add_signed(offset), 0));
        // A stub's frame has a number in place of a context.
        let (context, function) = (
            slot(layout.frame_context).filter(|word| word & 3 == 1)?,
            slot(layout.frame_function)?,
        );
        self.type_of(function)?
            .checked_sub(layout.function_type)
            .filter(|&kind| kind < FUNCTION_TYPES)?;
        let own = self.field(function, layout.function_context)?;
        let contexts = successors(Some(context), |&inner| self.field(inner, CONTEXT_PREVIOUS));
        contexts.take(MAX_CONTEXTS).find(|&context| context == own)?;

        let shared = self.typed_field(function, layout.function_shared, layout.shared_type)?;
        let script = self.typed_field(shared, layout.shared_script, layout.script_type);
        let file = script.and_then(|script| self.text(self.field(script, layout.script_name)?, 0));
        let name = self.name(self.field(shared, layout.shared_name)?);
        Some(SourceFrame {
            function: name.as_deref().unwrap_or("(anonymous)").into(),
            file: file.as_deref().map_or(BUILT_IN.into(), Text::from),
            line: 0,
        })
    }

    fn name(&self, name_or_scope: u64) -> Option<String> {
        let layout = self.layout;
        let named = |object| self.text(object, 0).filter(|name| !name.is_empty());
        if self.type_of(name_or_scope)? != layout.scope_type {
            return named(name_or_scope);
        }
        let count = self.field(name_or_scope, layout.scope_variable_count)? >> 32;
        let first = count + if count < MAX_INLINE_NAMES { count } else { 1 };
        (first..first + NAME_SLOTS)
            .find_map(|slot| named(self.field(name_or_scope, layout.scope_variables + 8 * slot)?))
    }

    fn text(&self, string: u64, depth: usize) -> Option<String> {
        let Self { layout, memory } = *self;
        let kind = self
            .type_of(string)
            .filter(|&kind| kind < layout.first_non_string_type && depth < MAX_STRING_DEPTH)?;
        let part = |index: u64| {
            self.text(self.field(string, layout.string_actual + 8 * index)?, depth + 1)
        };
        let length = u64::from(memory.u32(string - 1, layout.string_length)?);
        let bytes = |width| {
            memory.bytes(string - 1 + layout.string_value, length * width, MAX_TEXT_BYTES / 2)
        };
        match kind & SHAPE_BITS {
            SEQUENTIAL if kind & ONE_BYTE_BIT != 0 => {
                Some(bytes(1)?.into_iter().map(char::from).collect())
            }
            SEQUENTIAL => {
                let units =
                    Vec::from_iter(bytes(2)?.as_chunks().0.iter().copied().map(u16::from_le_bytes));
                Some(String::from_utf16_lossy(&units))
            }
            CONCATENATED if length < MAX_TEXT_BYTES as u64 / 2 => Some(part(0)? + &part(1)?),
            THIN => part(0),
            _ => None,
        }
    }
}
