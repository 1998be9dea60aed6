//! Walks the frames of PHP 8, as FPM and the command line build it: with one thread.

use offtrace_format::{MAX_STACK_FRAMES, MAX_TEXT_BYTES, Text};

use super::language::{Description, Frames, LoadedRuntime, Runtime, Unreadable};
use super::memory::Memory;
use crate::base::host::proc;
use crate::base::raw::InnerTid;
use crate::base::runtime_stack::{FrameAnchor, Run, RuntimeStack, SourceFrame};

/// Offsets in bytes, which no version of PHP 8 has changed.
const FRAME_INSTRUCTION: u64 = 0;
const FRAME_FUNCTION: u64 = 24;
const FRAME_PREVIOUS: u64 = 48;
const FUNCTION_NAME: u64 = 8;
const FUNCTION_CLASS: u64 = 16;
const CLASS_NAME: u64 = 8;
const INSTRUCTION_LINE: u64 = 24;
const STRING_TYPE: u64 = 4;
const STRING_LENGTH: u64 = 16;
const STRING_VALUE: u64 = 24;
const TABLE_BUCKETS: u64 = 16;
const MODULE_API: u64 = 4;

const IS_STRING: u8 = 6;
const INTERNAL_FUNCTION: u8 = 1;
/// Stands in for the source file of a function that is written in C.
const BUILT_IN: &str = "[php]";

pub struct Php {
    /// The address of `executor_globals.current_execute_data`.
    current_frame: u64,
    function_file: u64,
}

impl Runtime for Php {
    fn description() -> Description {
        let symbols = &["zend_get_executed_filename", "executor_globals", "module_registry"];
        Description { symbols, frames: Frames::Interpreted, tasks: None }
    }

    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        // A build for threads has no such variable.
        let known = loaded.address("executor_globals").zip(loaded.address("module_registry"));
        let (globals, modules) = known.ok_or(Unreadable::UnknownVersion)?;
        let core =
            memory.pointer(modules, TABLE_BUCKETS).and_then(|first| memory.pointer(first, 0));
        // Each version's extension API has the number of its date.
        let (current_frame, function_file) =
            match core.and_then(|core| memory.u32(core, MODULE_API)) {
                None => return Err(Unreadable::NotNow),
                Some(20200930 | 20210902 | 20230831) => (488, 144),
                Some(20220829) => (488, 152),
                Some(20240924) => (488, 168),
                Some(20250925) => (512, 168),
                Some(_) => return Err(Unreadable::UnknownVersion),
            };
        Ok(Self { current_frame: globals.wrapping_add(current_frame), function_file })
    }

    fn threads(&self, memory: &Memory) -> Vec<(InnerTid, u64)> {
        Vec::from_iter(
            proc::status(memory.tid).map(|status| (InnerTid(status.own_pid.0), self.current_frame)),
        )
    }

    fn is_thread(&self, _: &Memory, _: u64, _: InnerTid) -> bool {
        true
    }

    fn stack(&self, memory: &Memory, thread: u64) -> RuntimeStack {
        let mut frames = Vec::new();
        let truncated = self.walk(memory, thread, &mut frames).is_none();
        let runs = vec![Run { place: FrameAnchor::Innermost(&["execute_ex"]), frames }];
        RuntimeStack { runs, truncated, ..RuntimeStack::default() }
    }
}

impl Php {
    /// `None` where the state makes no sense.
    fn walk(&self, memory: &Memory, thread: u64, frames: &mut Vec<SourceFrame>) -> Option<()> {
        let mut frame = memory.word(thread, 0)?;
        for _ in 0..MAX_STACK_FRAMES {
            if frame == 0 {
                return Some(());
            }
            // A call from C and a generator leave a frame without a function.
            if let Some(function) = memory.pointer(frame, FRAME_FUNCTION) {
                frames.push(self.source_frame(memory, frame, function)?);
            }
            frame = memory.word(frame, FRAME_PREVIOUS)?;
        }
        None
    }

    fn source_frame(&self, memory: &Memory, frame: u64, function: u64) -> Option<SourceFrame> {
        let name =
            match (memory.word(function, FUNCTION_NAME)?, memory.word(function, FUNCTION_CLASS)?) {
                (0, _) => b"{main}".to_vec(),
                (name, 0) => string(memory, name)?,
                (name, class) => {
                    [string(memory, memory.word(class, CLASS_NAME)?)?, string(memory, name)?]
                        .join(&b"::"[..])
                }
            };
        let (file, line) = if memory.u8(function, 0)? == INTERNAL_FUNCTION {
            (BUILT_IN.into(), None)
        } else {
            let line = memory
                .pointer(frame, FRAME_INSTRUCTION)
                .and_then(|at| memory.u32(at, INSTRUCTION_LINE));
            (Text::new(string(memory, memory.word(function, self.function_file)?)?), line)
        };
        Some(SourceFrame { function: Text::new(name), file, line: line.unwrap_or(0) })
    }
}

/// An anonymous class has its file behind a NUL.
fn string(memory: &Memory, address: u64) -> Option<Vec<u8>> {
    memory.u8(address, STRING_TYPE).filter(|kind| kind & 15 == IS_STRING)?;
    let bytes = memory.bytes(
        address.checked_add(STRING_VALUE)?,
        memory.word(address, STRING_LENGTH)?,
        MAX_TEXT_BYTES / 4,
    )?;
    bytes.split(|&byte| byte == 0).next().map(<[u8]>::to_vec)
}
