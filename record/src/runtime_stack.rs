//! A thread's stack as its interpreter or virtual machine has it. It holds names, never values.

use offtrace_format::Text;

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
    pub place: Place,
    /// Leaf first.
    pub frames: Vec<SourceFrame>,
}

/// Where a run belongs among the native frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It is interpreted by the native frame that has this address among its locals.
    Interpreted(u64),
    /// It is interpreted by one call of `_PyEval_EvalFrameDefault`. Nothing tells which.
    InTurn,
    /// Its frames lie on the native stack, and native code goes on above them.
    Compiled(Option<NativeCaller>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NativeCaller {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Text,
    pub file: Text,
    /// 0 where it is not known.
    pub line: u32,
}

impl RuntimeStack {
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &SourceFrame> {
        self.runs.iter().flat_map(|run| &run.frames)
    }

    /// The index and the native caller of the run that the JIT frame at `sp` belongs to.
    pub fn compiled_run(&self, sp: u64) -> Option<(usize, Option<NativeCaller>)> {
        self.runs.iter().enumerate().find_map(|(index, run)| match run.place {
            Place::Compiled(caller) if caller.is_none_or(|caller| caller.sp > sp) => {
                Some((index, caller))
            }
            _ => None,
        })
    }
}
