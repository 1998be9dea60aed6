//! Puts a runtime's frames in their places among the native ones.

use offtrace_format::MAX_STACK_FRAMES;

use super::walk::NativeFrame;
use crate::code::Location;
use crate::runtime_stack::{Place, Run, RuntimeStack, SourceFrame};

#[derive(Clone, Copy)]
pub enum UserFrame<'a> {
    Native(Location<'a>),
    Source(&'a SourceFrame),
    /// The thread is stopped at a safepoint, for a garbage collection.
    GcPause,
}

/// Both run from the leaf to the root, and so does the result.
pub fn weave<'a>(native: &[NativeFrame<'a>], runtime: &'a RuntimeStack) -> Vec<UserFrame<'a>> {
    let is_called = |frame: &NativeFrame, name: &[u8]| {
        let symbol = frame.location.binary.symbol(frame.location.lookup_offset());
        symbol.is_some_and(|(_, own)| own.split(|&byte| byte == b'.').next() == Some(name))
    };
    let is_interpreter = |frame: &NativeFrame| is_called(frame, b"_PyEval_EvalFrameDefault");
    // A part of the interpreter may have no name. Then only the innermost call is certain.
    let takes_turns = runtime.runs.iter().all(|run| run.place == Place::InTurn)
        && native.iter().filter(|frame| is_interpreter(frame)).count() == runtime.runs.len();
    // Only the wait at a safepoint goes through the C library's `syscall`.
    let mut is_paused =
        runtime.is_collecting && native.first().is_some_and(|leaf| is_called(leaf, b"syscall"));

    let (mut frames, mut runs) = (Vec::new(), runtime.runs.iter().enumerate().peekable());
    let source = |(_, run): (usize, &'a Run)| run.frames.iter().map(UserFrame::Source);
    for (depth, frame) in native.iter().enumerate() {
        if let Some((own, _)) =
            runtime.compiled_run(frame.sp).filter(|_| !frame.location.binary.is_elf())
        {
            frames.extend(std::mem::take(&mut is_paused).then_some(UserFrame::GcPause));
            while let Some(run) = runs.next_if(|&(index, _)| index <= own) {
                frames.extend(source(run));
            }
            continue;
        }
        let locals_end = native.get(depth + 1).map_or(0, |caller| caller.sp);
        let is_here = |(_, run): &(usize, &Run)| match run.place {
            Place::Interpreted(address) => address < locals_end,
            Place::InTurn => is_interpreter(frame),
            Place::Compiled(_) => false,
        };
        while let Some(run) = runs.next_if(is_here) {
            frames.extend(source(run));
            if takes_turns {
                break;
            }
        }
        frames.push(UserFrame::Native(frame.location));
    }
    // These lie beyond where the native stack is truncated.
    frames.extend(runs.flat_map(source));
    frames.truncate(MAX_STACK_FRAMES + 1);
    frames
}
