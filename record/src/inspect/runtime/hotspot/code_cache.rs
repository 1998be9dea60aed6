//! Finds the piece of generated code at an address, and the methods that were compiled into it.

use super::super::memory::Memory;
use super::layout::{Layout, Tables};

const MAX_HEAPS: u32 = 8;
const FREE_SEGMENT: u8 = 0xff;
/// Each hop goes back by up to 254 segments.
const MAX_HOPS: usize = 4096;
const MAX_INLINING_DEPTH: usize = 128;

/// A `CodeBlob`.
#[derive(Clone, Copy)]
pub struct Blob<'a> {
    layout: &'a Layout,
    memory: &'a Memory,
    address: u64,
}

pub enum BlobKind {
    Interpreter,
    Method,
    /// The wrapper of a method that is written in C.
    NativeMethod,
    Stub,
}

impl<'a> Blob<'a> {
    pub fn at(pc: u64, layout: &'a Layout, memory: &'a Memory) -> Option<Self> {
        let heaps = memory.pointer(layout.code_heaps, 0)?;
        let (count, heaps) =
            (memory.u32(heaps, layout.array_length)?, memory.word(heaps, layout.array_data)?);
        (0..count.min(MAX_HEAPS)).find_map(|index| {
            let heap = memory.word(heaps, 8 * u64::from(index))?;
            let bound = |space: u64, end| memory.word(heap.wrapping_add(space), end);
            let low = bound(layout.code_heap_memory, layout.space_low)?;
            (low..bound(layout.code_heap_memory, layout.space_high)?).contains(&pc).then_some(())?;
            // For each segment, the map says how far to go back towards its block's start.
            let map = bound(layout.code_heap_segment_map, layout.space_low)?;
            let bits = memory.u32(heap, layout.code_heap_segment_bits)?;
            let mut segment = (pc - low).checked_shr(bits)?;
            for _ in 0..MAX_HOPS {
                match memory.u8(map, segment).filter(|&hop| hop != FREE_SEGMENT)? {
                    0 => {
                        let address = (low + (segment << bits)).wrapping_add(layout.block_size);
                        return Some(Self { layout, memory, address });
                    }
                    hop => segment = segment.checked_sub(hop.into())?,
                }
            }
            None
        })
    }

    pub fn kind(self) -> Option<BlobKind> {
        Some(match &*self.memory.name(self.address, self.layout.blob_name)? {
            b"Interpreter" => BlobKind::Interpreter,
            b"nmethod" => BlobKind::Method,
            b"native nmethod" => BlobKind::NativeMethod,
            _ => BlobKind::Stub,
        })
    }

    /// `None` for a stub whose frames have no fixed size.
    pub fn frame_bytes(self) -> Option<u64> {
        let words = self.memory.u32(self.address, self.layout.blob_frame_words)?;
        (words.cast_signed() > 0).then_some(8 * u64::from(words))
    }

    pub fn method(self) -> Option<u64> {
        self.memory.pointer(self.address, self.layout.compiled_method)
    }

    /// The number of a method's compilation.
    pub fn serial(self) -> Option<u32> {
        self.memory.u32(self.address, self.layout.compiled_serial)
    }

    /// A frame that is to be deoptimized returns to a handler, and keeps its true address.
    pub fn true_pc(self, pc: u64, sp: u64) -> Option<u64> {
        let Self { layout, memory, address } = self;
        match layout.compiled_deoptimizers.iter().any(|&field| self.code(field) == Some(pc)) {
            true => memory.stack_word(sp, memory.u32(address, layout.compiled_original_pc)?.into()),
            false => Some(pc),
        }
    }

    /// The innermost inlined one is first.
    pub fn methods_at(self, pc: u64) -> Option<Vec<u64>> {
        let Self { layout, memory, address } = self;
        let (scopes, metadata) = match layout.compiled_tables {
            Tables::Inside { metadata, .. } => {
                (memory.word(address, layout.compiled_scopes)?, self.part(address, metadata)?)
            }
            Tables::Apart { immutable, mutable, relocation_bytes } => (
                self.part(memory.word(address, immutable)?, layout.compiled_scopes)?,
                self.part(memory.word(address, mutable)?, relocation_bytes)?,
            ),
        };
        let (mut scope, mut methods) = (self.scope_at(pc)?, Vec::new());
        while scope != 0 && methods.len() < MAX_INLINING_DEPTH {
            let mut at = scopes.wrapping_add(scope);
            scope = self.number(&mut at)?;
            methods.push(memory.pointer(metadata, 8 * self.number(&mut at)?.checked_sub(1)?)?);
        }
        (scope == 0 && methods.last().copied() == self.method()).then_some(methods)
    }

    /// Every call and safepoint is described, in the order of their addresses.
    fn scope_at(self, pc: u64) -> Option<u64> {
        let Self { layout, memory, address } = self;
        let wanted = i32::try_from(pc.checked_sub(self.code(layout.blob_code)?)?).ok()?;
        let (base, end) = match layout.compiled_tables {
            Tables::Inside { pcs_end, .. } => (address, pcs_end),
            Tables::Apart { immutable, .. } => {
                (memory.word(address, immutable)?, layout.compiled_scopes)
            }
        };
        let first = self.part(base, layout.compiled_pcs)?;
        let (mut low, mut high) = (0, self.part(base, end)?.checked_sub(first)? / layout.pc_size);
        while low < high {
            let middle = low.midpoint(high);
            let entry = first + middle * layout.pc_size;
            match memory.u32(entry, layout.pc_offset)?.cast_signed().cmp(&wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    return memory.u32(entry, layout.pc_scope).map(u64::from);
                }
            }
        }
        None
    }

    /// The place in its code that this field stands for.
    fn code(self, field: u64) -> Option<u64> {
        match self.layout.compiled_tables {
            Tables::Inside { .. } => self.memory.word(self.address, field),
            Tables::Apart { .. } => self.part(self.address, field),
        }
    }

    /// The address of the part whose offset from `base` is in this field.
    fn part(self, base: u64, field: u64) -> Option<u64> {
        base.checked_add(self.memory.u32(self.address, field)?.into())
    }

    fn number(self, at: &mut u64) -> Option<u64> {
        self.layout.packed_number(self.memory, at)
    }
}
