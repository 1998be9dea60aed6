//! Reads the table that Go keeps for its own tracebacks: names, lines, inlined calls and frame sizes.
//! A stripped binary has it too.

use offtrace_format::Text;

use super::super::memory::Memory;
use crate::base::runtime_stack::SourceFrame;

/// The table's magic numbers, in Go 1.18 and from 1.20.
const MAGIC_118: u32 = 0xffff_fff0;
const MAGIC_120: u32 = 0xffff_fff1;
/// The runtime's description of its module is looked for in so much of the data.
const MAX_SEARCHED_WORDS: u64 = 1 << 20;
const MAX_FUNCTIONS: u64 = 1 << 21;
const MAX_STEPS: usize = 1 << 16;
const MAX_INLINING_DEPTH: usize = 64;
const INLINE_INDEX_TABLE: u64 = 2;
const INLINE_TREE_DATA: u64 = 3;
/// The size of the smallest instruction.
const PC_UNIT: u64 = if cfg!(target_arch = "aarch64") { 4 } else { 1 };

/// The addresses of its parts in the process.
pub struct FunctionTable {
    is_from_120: bool,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    records: u64,
    index: u64,
    count: u64,
    text: u64,
    function_data: u64,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub entry: u64,
    pub end: u64,
    record: u64,
}

impl FunctionTable {
    /// `data` is where the runtime's variables without pointers begin.
    pub fn find(memory: &Memory, data: u64) -> Option<Self> {
        (0..MAX_SEARCHED_WORDS)
            .map(|index| data.wrapping_add(8 * index))
            .map_while(|module| Some((module, memory.word(module, 0)?)))
            .find_map(|(module, header)| {
                // The names follow the header.
                memory
                    .word(module, 8)
                    .filter(|names| (64..=256).contains(&names.wrapping_sub(header)))?;
                let is_from_120 = match memory.u32(header, 0)? {
                    MAGIC_118 => false,
                    MAGIC_120 => true,
                    _ => return None,
                };
                let field = |index: u64| memory.word(module, 8 * index);
                Some(Self {
                    is_from_120,
                    names: field(1)?,
                    units: field(4)?,
                    files: field(7)?,
                    values: field(10)?,
                    records: field(13)?,
                    index: field(16)?,
                    count: field(17)?.checked_sub(1).filter(|&count| count <= MAX_FUNCTIONS)?,
                    text: field(22)?,
                    function_data: field(if is_from_120 { 40 } else { 38 })?,
                })
            })
    }

    fn nth(&self, memory: &Memory, number: u64) -> Option<Function> {
        let field = |index: u64| memory.u32(self.index, 8 * number + 4 * index).map(u64::from);
        Some(Function {
            entry: self.text.checked_add(field(0)?)?,
            record: self.records.checked_add(field(1)?)?,
            end: self.text.checked_add(field(2)?)?,
        })
    }

    pub fn at(&self, memory: &Memory, pc: u64) -> Option<Function> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            match self.nth(memory, middle)? {
                function if pc < function.entry => high = middle,
                function if pc >= function.end => low = middle + 1,
                function => return Some(function),
            }
        }
        None
    }

    /// The runtime's own come early in the table.
    pub fn named(&self, memory: &Memory, name: &str) -> Option<Function> {
        let mut all = (0..self.count).map_while(|number| self.nth(memory, number));
        all.find(|&function| {
            self.name(memory, function).is_some_and(|own| own.as_bytes() == name.as_bytes())
        })
    }

    pub fn name(&self, memory: &Memory, function: Function) -> Option<Text> {
        self.name_at(memory, memory.u32(function.record, 4)?)
    }

    fn name_at(&self, memory: &Memory, offset: u32) -> Option<Text> {
        memory.c_string(self.names.checked_add(offset.into())?).map(Text::new)
    }

    /// The bytes between the stack pointer and where it was at the function's entry.
    pub fn frame_bytes(&self, memory: &Memory, function: Function, pc: u64) -> Option<u64> {
        self.value(memory, function, 16, pc)?.try_into().ok()
    }

    /// The innermost inlined one is first.
    pub fn frames(
        &self,
        memory: &Memory,
        function: Function,
        mut pc: u64,
    ) -> Option<Vec<SourceFrame>> {
        let (fixed_bytes, call_bytes, name_field) =
            if self.is_from_120 { (44, 16, 4) } else { (40, 20, 12) };
        let (tables, data_count) = (
            u64::from(memory.u32(function.record, 28)?),
            memory.u8(function.record, fixed_bytes - 1)?,
        );
        let tree = memory.u32(function.record, fixed_bytes + 4 * (tables + INLINE_TREE_DATA));
        let tree = tree.filter(|&offset| {
            offset != u32::MAX
                && tables > INLINE_INDEX_TABLE
                && u64::from(data_count) > INLINE_TREE_DATA
        });
        let mut frames = Vec::new();
        while frames.len() < MAX_INLINING_DEPTH {
            let index = tree.and_then(|_| {
                self.value(memory, function, fixed_bytes + 4 * INLINE_INDEX_TABLE, pc)
            });
            let Some((tree, index)) = tree.zip(index.and_then(|index| u64::try_from(index).ok()))
            else {
                frames.push(self.frame(memory, function, pc, self.name(memory, function)?));
                return Some(frames);
            };
            let call = self.function_data.wrapping_add(u64::from(tree) + index * call_bytes);
            frames.push(self.frame(
                memory,
                function,
                pc,
                self.name_at(memory, memory.u32(call, name_field)?)?,
            ));
            pc = function.entry.checked_add(memory.u32(call, name_field + 4)?.into())?;
        }
        None
    }

    fn frame(&self, memory: &Memory, function: Function, pc: u64, name: Text) -> SourceFrame {
        let file = || {
            let number = u64::from(memory.u32(function.record, 32)?)
                + u64::try_from(self.value(memory, function, 20, pc)?).ok()?;
            memory.c_string(self.files.checked_add(memory.u32(self.units, 4 * number)?.into())?)
        };
        let line = self.value(memory, function, 24, pc).and_then(|line| line.try_into().ok());
        SourceFrame {
            function: name,
            file: file().map_or("[go]".into(), Text::new),
            line: line.unwrap_or(0),
        }
    }

    /// From the table whose offset is in this field: pairs of a change in the value, and a distance.
    fn value(&self, memory: &Memory, function: Function, field: u64, pc: u64) -> Option<i32> {
        let mut at = self.values.checked_add(
            memory.u32(function.record, field).filter(|&offset| offset != 0)?.into(),
        )?;
        let mut number = || {
            let mut sum = 0_u32;
            for shift in (0..32).step_by(7) {
                let byte = memory.u8(at, 0)?;
                (at, sum) = (at + 1, sum | u32::from(byte & 127) << shift);
                if byte < 128 {
                    break;
                }
            }
            Some(sum)
        };
        let (mut value, mut end) = (-1_i32, function.entry);
        for step in 0..MAX_STEPS {
            let change = number().filter(|&change| change != 0 || step == 0)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            end = end.saturating_add(u64::from(number()?) * PC_UNIT);
            if pc < end {
                return Some(value);
            }
        }
        None
    }
}
