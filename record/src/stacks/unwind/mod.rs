//! Turns a captured user stack into code addresses. Stack memory goes no further than this stage.

mod chain;
mod machine_code;
mod recover;
#[cfg(test)]
mod tests;
mod walk;
mod weave;

use offtrace_format::MAX_STACK_FRAMES;

use crate::Unwind;
use crate::base::raw::{Registers, StackSnapshot};
use crate::base::runtime_stack::CompiledFrame;
use crate::inspect::code::{Code, Cursor, Step};
pub use walk::NativeFrame;
use walk::Walker;
pub use weave::{UserFrame, weave};

/// The user part of a stack.
#[derive(Default)]
pub struct UserStack<'a> {
    /// Leaf first.
    pub frames: Vec<NativeFrame<'a>>,
    /// The root was not reached.
    pub truncated: bool,
    /// With the stack from this address up, the walk would go further.
    pub missing_memory: Option<u64>,
}

impl UserStack<'_> {
    /// Those of generated code. A frame pointer lies two words below the caller's locals.
    pub fn linked_frames(&self) -> Vec<CompiledFrame> {
        let linked = |pair: &[NativeFrame]| {
            let (NativeFrame { location, sp, ip }, fp) = (pair[0], pair[1].sp.checked_sub(16)?);
            location.is_generated().then_some(CompiledFrame {
                ip,
                sp,
                fp,
                is_return: location.is_return,
            })
        };
        self.frames.windows(2).filter_map(linked).collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Unwinder {
    method: Unwind,
    /// The kernel stops following frame pointers at this many frames.
    max_chain_frames: usize,
}

impl Unwinder {
    pub fn new(method: Unwind) -> Self {
        let limit = crate::base::host::sysctl("kernel/perf_event_max_stack");
        Self { method, max_chain_frames: limit.and_then(|n| n.try_into().ok()).unwrap_or(127) }
    }

    /// Whether no caller is skipped.
    pub fn is_exact(&self) -> bool {
        self.method == Unwind::Dwarf
    }

    pub fn unwind<'a>(&self, snapshot: &StackSnapshot, code: Code<'a>) -> UserStack<'a> {
        let chain_is_cut = snapshot.kernel.len() + snapshot.chain.len() >= self.max_chain_frames;
        // What was read from /proc has memory and no chain, whichever method was asked for.
        let can_walk = self.method == Unwind::Dwarf || !snapshot.memory.is_empty();
        match &snapshot.registers {
            _ if self.method == Unwind::None => UserStack::default(),
            Some(registers) if can_walk => from_registers(registers, snapshot, code, chain_is_cut),
            _ => {
                let (frames, truncated) = chain::whole(&snapshot.chain, code.space, chain_is_cut);
                UserStack { frames, truncated, missing_memory: None }
            }
        }
    }
}

/// Where a walk of the copy first comes to JIT code.
pub fn first_compiled_frame(snapshot: &StackSnapshot, code: Code) -> Option<CompiledFrame> {
    let Registers { ip, sp, fp, link, .. } = snapshot.registers?;
    let (mut walker, mut frames) = (Walker::new(code, sp, snapshot), Vec::new());
    walker.stops_at_jit_code = true;
    let (end, at) = walker.walk(Cursor { ip, sp, fp, link, ..Cursor::default() }, &mut frames);
    let is_compiled = matches!(end, Step::Root) && !frames.last()?.location.binary.is_elf();
    is_compiled.then_some(CompiledFrame {
        ip: at.ip,
        sp: at.sp,
        fp: at.fp?,
        is_return: at.is_return,
    })
}

fn from_registers<'a>(
    registers: &Registers,
    snapshot: &StackSnapshot,
    code: Code<'a>,
    chain_is_cut: bool,
) -> UserStack<'a> {
    let walker = Walker::new(code, registers.sp, snapshot);
    let Registers { ip, sp, fp, link, .. } = *registers;
    let mut start = Cursor { ip, sp, fp, link, ..Cursor::default() };
    let mut frames = Vec::with_capacity(32);
    if let Some(ip) = registers.first_argument.filter(|&ip| walker.location(ip, true).is_some())
        && let Some(location) =
            walker.location(start.ip, false).filter(|&location| machine_code::is_in_vfork(location))
    {
        frames.push(NativeFrame { location, sp, ip: start.ip });
        start = Cursor { ip, is_return: true, ..start };
    }
    let (end, at) = walker.walk(start, &mut frames);
    let is_whole = match end {
        Step::Root => true,
        Step::NeedsFramePointer => recover::finish(&walker, at, &mut frames),
        Step::NeedsMemory(_) => start.fp.zip(at.fp).is_some_and(|links| {
            chain::finish(&walker, &snapshot.chain, links, chain_is_cut, &mut frames)
        }),
        Step::Failed => false,
    };
    let missing_memory = match end {
        Step::NeedsMemory(address) if !is_whole => Some(address),
        _ => None,
    };
    let truncated = !is_whole || frames.len() > MAX_STACK_FRAMES;
    frames.truncate(MAX_STACK_FRAMES);
    UserStack { frames, truncated, missing_memory }
}
