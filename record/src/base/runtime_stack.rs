//! A thread's stack as its interpreter or virtual machine has it. It holds names, never values.

use std::sync::Arc;

use offtrace_format::{Nanos, Text};

#[derive(Debug, Default)]
pub struct RuntimeStack {
    /// Leaf first.
    pub runs: Vec<Run>,
    /// The root was not reached.
    pub truncated: bool,
    /// The garbage collector has stopped the world.
    pub is_collecting: bool,
}

/// Frames that call each other with no native function between them.
#[derive(Debug)]
pub struct Run {
    pub place: FrameAnchor,
    /// Leaf first.
    pub frames: Vec<SourceFrame>,
}

/// Where a run belongs among the native frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameAnchor {
    /// It is interpreted by the native frame that has this address among its locals.
    Interpreted(u64),
    /// It is interpreted by one call of this function. Nothing tells which.
    InTurn(&'static str),
    /// It holds all frames, and is shown in the innermost call of one of these functions.
    Innermost(&'static [&'static str]),
    /// It names the frame of generated code whose locals lie from this address up.
    Instead(u64),
    /// Its frames lie on the native stack, and native code goes on above them.
    Compiled(Option<NativeCaller>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NativeCaller {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
}

/// A frame of generated code in a copy of a stack.
#[derive(Clone, Copy, Debug)]
pub struct CompiledFrame {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// It has called native code. Otherwise it was interrupted, at any instruction.
    pub is_return: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    pub function: Text,
    pub file: Text,
    /// 0 where it is not known.
    pub line: u32,
}

/// The tasks of one process at one moment.
#[derive(Debug)]
pub struct TaskSample {
    pub since: Nanos,
    pub runtime: &'static str,
    pub groups: Vec<WaitingTasks>,
}

/// Those that wait in one place.
#[derive(Clone, Debug)]
pub struct WaitingTasks {
    pub stack: Arc<TaskStack>,
    pub count: u32,
    pub is_runnable: bool,
    pub oldest_since: Nanos,
    pub holder: Option<Arc<TaskStack>>,
    pub sockets: Vec<u64>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskStack {
    /// Leaf first.
    pub frames: Vec<SourceFrame>,
    pub truncated: bool,
}

impl RuntimeStack {
    /// Takes in the frames that another interpreter has on the same thread.
    pub fn merge(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.truncated |= other.truncated;
        self.is_collecting |= other.is_collecting;
        // A stack grows down. A run with no address keeps its turn.
        self.runs.sort_by_key(|run| match run.place {
            FrameAnchor::Interpreted(address) | FrameAnchor::Instead(address) => address,
            FrameAnchor::Compiled(Some(caller)) => caller.sp,
            FrameAnchor::Compiled(None) | FrameAnchor::InTurn(_) | FrameAnchor::Innermost(_) => {
                u64::MAX
            }
        });
    }

    /// Keeps only the frames, from the root on, that another reading has too.
    pub fn keep_common(&mut self, other: &Self) {
        let pairs = self.frames().rev().zip(other.frames().rev());
        let common = pairs.take_while(|(own, other)| own.function == other.function).count();
        let mut excess = self.frames().count() - common;
        for run in &mut self.runs {
            excess -= run.frames.drain(..excess.min(run.frames.len())).count();
        }
    }

    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &SourceFrame> {
        self.runs.iter().flat_map(|run| &run.frames)
    }

    /// The index and the native caller of the run that the JIT frame at `sp` belongs to.
    pub fn compiled_run(&self, sp: u64) -> Option<(usize, Option<NativeCaller>)> {
        self.runs.iter().enumerate().find_map(|(index, run)| match run.place {
            FrameAnchor::Compiled(caller) if caller.is_none_or(|caller| caller.sp > sp) => {
                Some((index, caller))
            }
            _ => None,
        })
    }
}
