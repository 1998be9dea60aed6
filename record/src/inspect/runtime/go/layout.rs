//! Finds the list of goroutines, and where their fields are, from what every Go program has: the code
//! of two of the runtime's functions, and the descriptions of types that reflection uses.

use std::ops::Range;

use super::super::code_references;
use super::super::memory::Memory;
use super::functions::FunctionTable;

/// Offsets in bytes, in a type's description.
const TYPE_KIND: u64 = 23;
const POINTER_TARGET: u64 = 48;
const STRUCT_FIELDS: u64 = 56;
const FIELD_BYTES: u64 = 24;
const STRUCT: u8 = 25;
const MAX_FIELDS: u64 = 256;
const MAX_GOROUTINES: u64 = 1 << 24;

/// Offsets in bytes, named after the fields of `runtime.g` and `runtime.sudog`.
pub struct Layout {
    /// The address of `runtime.allgs`.
    pub all: u64,
    pub stack_top: u64,
    pub sp: u64,
    pub pc: u64,
    pub syscall_sp: u64,
    pub syscall_pc: u64,
    pub status: u64,
    pub id: u64,
    /// It changes whenever the goroutine has run.
    pub run_count: u64,
    pub waiting: u64,
    pub waiter_element: u64,
    pub waiter_channel: u64,
}

struct Field {
    offset: u64,
    kind: u64,
}

fn field(memory: &Memory, structure: u64, name: &str) -> Option<Field> {
    memory.u8(structure, TYPE_KIND).filter(|kind| kind & 31 == STRUCT)?;
    let (first, count) =
        (memory.word(structure, STRUCT_FIELDS)?, memory.word(structure, STRUCT_FIELDS + 8)?);
    // A name has its flags, its length and its letters.
    let is_it = |&field: &u64| {
        let own = memory
            .word(field, 0)
            .and_then(|own| memory.bytes(own.checked_add(2)?, memory.u8(own, 1)?.into(), 255));
        own.is_some_and(|own| own == name.as_bytes())
    };
    let field = (0..count.min(MAX_FIELDS))
        .map(|index| first.wrapping_add(index * FIELD_BYTES))
        .find(is_it)?;
    Some(Field {
        kind: memory.word(field, 8)?,
        offset: memory.word(field, 16).filter(|&offset| offset < 4096)?,
    })
}

impl Layout {
    /// The inner `None` is for a program that is still starting.
    pub fn read(memory: &Memory, table: &FunctionTable) -> Option<Option<Self>> {
        let used_by = |name| {
            let function = table.named(memory, name)?;
            Some(code_references::data(
                memory,
                function.entry,
                function.end.checked_sub(function.entry)?,
            ))
        };
        let g = used_by("runtime.malg")?
            .into_iter()
            .find(|&kind| field(memory, kind, "goid").is_some())?;
        let offset = |name| Some(field(memory, g, name)?.offset);
        let inner = |outer, name| {
            field(memory, g, outer)
                .and_then(|outer| Some(outer.offset + field(memory, outer.kind, name)?.offset))
        };
        let sudog = memory.word(field(memory, g, "waiting")?.kind, POINTER_TARGET)?;
        let id = offset("goid")?;
        // The first is the main goroutine, whose number is 1.
        let is_list = |&variable: &u64| {
            goroutines(memory, variable)
                .and_then(|list| memory.word(memory.word(list.start, 0)?, id))
                == Some(1)
        };
        let Some(all) = used_by("runtime.forEachG")?.into_iter().find(is_list) else {
            return Some(None);
        };
        Some(Some(Self {
            all,
            stack_top: inner("stack", "hi")?,
            sp: inner("sched", "sp")?,
            pc: inner("sched", "pc")?,
            syscall_sp: offset("syscallsp")?,
            syscall_pc: offset("syscallpc")?,
            status: offset("atomicstatus")?,
            id,
            run_count: offset("trackingSeq")?,
            waiting: offset("waiting")?,
            waiter_element: field(memory, sudog, "elem")?.offset,
            waiter_channel: field(memory, sudog, "c")?.offset,
        }))
    }
}

/// The addresses at which the slice in this variable has its pointers.
pub fn goroutines(memory: &Memory, variable: u64) -> Option<Range<u64>> {
    let (first, count) = (
        memory.pointer(variable, 0)?,
        memory.word(variable, 8).filter(|&count| count <= MAX_GOROUTINES)?,
    );
    Some(first..first.checked_add(8 * count)?)
}
