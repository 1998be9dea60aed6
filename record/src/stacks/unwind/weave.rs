//! Puts a runtime's frames in their places among the native ones.

use offtrace_format::MAX_STACK_FRAMES;

use super::walk::NativeFrame;
use crate::base::runtime_stack::{FrameAnchor, Run, RuntimeStack, SourceFrame};
use crate::inspect::code::Location;

#[derive(Clone, Copy)]
pub enum UserFrame<'a> {
    Native(Location<'a>),
    Source(&'a SourceFrame),
    /// The thread is stopped at a safepoint, for a garbage collection.
    GcPause,
}

/// Both run from the leaf to the root, and so does the result.
pub fn weave<'a>(native: &[NativeFrame<'a>], runtime: &'a RuntimeStack) -> Vec<UserFrame<'a>> {
    let is_called = |frame: &NativeFrame, name: &str| {
        let symbol = frame.location.binary.symbol(frame.location.lookup_offset());
        symbol
            .is_some_and(|(_, own)| own.split(|&byte| byte == b'.').next() == Some(name.as_bytes()))
    };
    // A part of the interpreter may have no name. Then only the innermost call is certain.
    let takes_turns = runtime.runs.first().is_some_and(|first| match first.place {
        FrameAnchor::InTurn(name) if runtime.runs.iter().all(|run| run.place == first.place) => {
            native.iter().filter(|frame| is_called(frame, name)).count() == runtime.runs.len()
        }
        _ => false,
    });
    // Only the wait at a safepoint goes through the C library's `syscall`.
    let mut is_paused =
        runtime.is_collecting && native.first().is_some_and(|leaf| is_called(leaf, "syscall"));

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
        if let Some(run) = runs.next_if(|(_, run)| run.place == FrameAnchor::Instead(frame.sp)) {
            frames.extend(source(run));
            continue;
        }
        let locals_end = native.get(depth + 1).map_or(0, |caller| caller.sp);
        let is_here = |(_, run): &(usize, &Run)| match run.place {
            FrameAnchor::Interpreted(address) => address < locals_end,
            FrameAnchor::InTurn(name) => is_called(frame, name),
            FrameAnchor::Innermost(names) => names.iter().any(|name| is_called(frame, name)),
            FrameAnchor::Compiled(_) | FrameAnchor::Instead(_) => false,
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
