//! Where each version of CPython keeps the fields that lead to its stacks.

use super::super::language::{LoadedRuntime, Unreadable};
use super::super::memory::Memory;

/// Offsets in bytes, named after the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The minor version.
    pub version: u8,
    /// The address of `_PyRuntime.interpreters.head`.
    pub interpreters: u64,
    pub interpreter_next: u64,
    pub threads_head: u64,
    pub thread_next: u64,
    pub thread_id: u64,
    /// From the thread state; in 3.11 and 3.12, from its `cframe`.
    pub current_frame: u64,
    /// From 3.10 to 3.12.
    pub cframe: u64,
    pub cframe_previous: u64,
    pub frame_previous: u64,
    pub frame_code: u64,
    /// `f_lasti`, and from 3.11 a pointer into the bytecode.
    pub frame_instruction: u64,
    /// `is_entry` in 3.11, and from 3.12 `owner`.
    pub frame_owner: u64,
    /// Without the GIL, from 3.14: the frame's field for which copy of the bytecode its thread runs,
    /// and the code's for the list of them.
    pub bytecode_copies: Option<(u64, u64)>,
    pub code_filename: u64,
    pub code_name: u64,
    pub code_line_table: u64,
    pub code_first_line: u64,
    pub code_bytecode: u64,
    pub object_type: u64,
    pub type_name: u64,
    pub bytes_size: u64,
    pub bytes_value: u64,
    pub text_length: u64,
    pub text_state: u64,
    /// The lowest bit of a string's `kind` in its state.
    pub text_kind_bit: u32,
    pub ascii_value: u64,
    pub unicode_value: u64,
}

impl Layout {
    pub fn read(runtime: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        let state = runtime.address("_PyRuntime").ok_or(Unreadable::UnknownVersion)?;
        let version = match runtime.address("Py_Version") {
            Some(at) => memory.word(at, 0).ok_or(Unreadable::NotNow)? >> 16,
            // Each version before 3.11 is told by a function that it introduced.
            None if runtime.address("Py_NewRef").is_some() => 0x30a,
            None if runtime.address("PyFrame_GetCode").is_some() => 0x309,
            None => 0,
        };
        let layout = match version {
            0x309..=0x30c => Self::of_table(version as u8),
            0x30d | 0x30e => {
                Self::published(version as u8, state, memory).ok_or(Unreadable::NotNow)?
            }
            _ => return Err(Unreadable::UnknownVersion),
        };
        Ok(Self { interpreters: state.wrapping_add(layout.interpreters), ..layout })
    }

    fn of_table(version: u8) -> Self {
        let by_version = |offsets: [u64; 4]| offsets[usize::from(version - 9)];
        Self {
            version,
            interpreters: by_version([32, 32, 40, 40]),
            interpreter_next: 0,
            threads_head: by_version([8, 8, 16, 72]),
            thread_next: 8,
            thread_id: by_version([176, 176, 152, 136]),
            current_frame: by_version([24, 24, 8, 0]),
            cframe: by_version([0, 48, 56, 56]),
            cframe_previous: by_version([0, 8, 16, 8]),
            frame_previous: by_version([24, 24, 48, 8]),
            frame_code: by_version([32, 32, 32, 0]),
            frame_instruction: by_version([104, 96, 56, 56]),
            frame_owner: by_version([0, 0, 68, 70]),
            bytecode_copies: None,
            code_filename: by_version([104, 104, 112, 112]),
            code_name: by_version([112, 112, 128, 128]),
            code_line_table: by_version([120, 120, 136, 136]),
            code_first_line: by_version([40, 40, 72, 68]),
            code_bytecode: by_version([0, 0, 184, 192]),
            object_type: 8,
            type_name: 24,
            bytes_size: 16,
            bytes_value: 32,
            text_length: 16,
            text_state: 32,
            text_kind_bit: 2,
            ascii_value: by_version([48, 48, 48, 40]),
            unicode_value: by_version([72, 72, 72, 56]),
        }
    }

    /// From 3.13, `_PyRuntime` begins with `_Py_DebugOffsets`. That table itself moves by version.
    fn published(version: u8, state: u64, memory: &Memory) -> Option<Self> {
        let field = |places: [u64; 2]| memory.word(state, places[usize::from(version - 13)]);
        if field([0, 0])?.to_le_bytes() != *b"xdebugpy" {
            return None;
        }
        let (is_free_threaded, ascii_value) = (field([16, 16])? != 0, field([560, 640])?);
        Some(Self {
            version,
            interpreters: field([40, 40])?,
            interpreter_next: field([64, 64])?,
            threads_head: field([72, 72])?,
            thread_next: field([168, 192])?,
            thread_id: field([192, 216])?,
            current_frame: field([184, 208])?,
            frame_previous: field([232, 256])?,
            frame_code: field([240, 264])?,
            frame_instruction: field([248, 272])?,
            frame_owner: field([264, 288])?,
            bytecode_copies: field([0, 304])
                .zip(field([0, 392]))
                .filter(|_| is_free_threaded && version >= 14),
            code_filename: field([280, 320])?,
            code_name: field([296, 336])?,
            code_line_table: field([304, 344])?,
            code_first_line: field([312, 352])?,
            code_bytecode: field([344, 384])?,
            object_type: field([360, 408])?,
            type_name: field([376, 424])?,
            bytes_size: field([520, 600])?,
            bytes_value: field([528, 608])?,
            text_length: field([552, 632])?,
            text_state: field([544, 624])?,
            text_kind_bit: if is_free_threaded && version >= 14 { 8 } else { 2 },
            ascii_value,
            unicode_value: ascii_value.wrapping_add(16),
            ..Self::default()
        })
    }
}
