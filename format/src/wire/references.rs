//! The rule that an id is defined before it is used. The writer and the reader both hold to it.

use super::limits::{MAX_SEGMENT_DEFINITION_BYTES, MAX_SEGMENT_DEFINITIONS, MAX_STACK_FRAMES};
use crate::{
    EventKind, Fault, Frame, FrameId, LastSeen, ModuleId, Sample, Stack, StackId, Symbol, SymbolId,
};

/// How much a segment has defined so far.
#[derive(Debug, Default)]
pub struct Defined {
    modules: u32,
    symbols: u32,
    frames: u32,
    stacks: u32,
    bytes: usize,
}

impl Defined {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn stacks(&self) -> u32 {
        self.stacks
    }

    pub fn module(&mut self, bytes: usize) -> Result<ModuleId, Fault> {
        self.charge(bytes)?;
        Ok(ModuleId(next(&mut self.modules)))
    }

    pub fn symbol(&mut self, symbol: &Symbol, bytes: usize) -> Result<SymbolId, Fault> {
        check(symbol.module.0, self.modules)?;
        self.charge(bytes)?;
        Ok(SymbolId(next(&mut self.symbols)))
    }

    pub fn frame(&mut self, frame: &Frame, bytes: usize) -> Result<FrameId, Fault> {
        if let Frame::Code { module, symbol, .. } = frame {
            check(module.0, self.modules)?;
            symbol.map_or(Ok(()), |symbol| check(symbol.0, self.symbols))?;
        }
        self.charge(bytes)?;
        Ok(FrameId(next(&mut self.frames)))
    }

    pub fn stack(&mut self, stack: &Stack, bytes: usize) -> Result<StackId, Fault> {
        if stack.user.len().max(stack.kernel.len()) > MAX_STACK_FRAMES {
            return Err(Fault::TooLarge("the depth of a stack"));
        }
        stack.user.iter().chain(&stack.kernel).try_for_each(|id| check(id.0, self.frames))?;
        self.charge(bytes)?;
        Ok(StackId(next(&mut self.stacks)))
    }

    #[inline]
    pub fn check_event(&self, kind: &EventKind) -> Result<(), Fault> {
        let stack = |id: Option<StackId>| id.map_or(Ok(()), |id| check(id.0, self.stacks));
        let sample = |sample: Option<Sample>| stack(sample.and_then(|sample| sample.stack));
        match kind {
            EventKind::SwitchOut(out) => sample(out.sample),
            EventKind::Wakeup(wakeup) => stack(wakeup.stack),
            EventKind::CpuSample(on_cpu) => stack(on_cpu.stack),
            EventKind::Probe(probe) => stack(probe.sample.stack),
            EventKind::Present(present) => {
                if let LastSeen::SwitchOut(_, out) = present.last {
                    sample(out.sample)?;
                }
                stack(present.wakeup.and_then(|(_, wakeup)| wakeup.stack))?;
                sample(present.probe)
            }
            EventKind::Tasks(tasks) => tasks
                .groups
                .iter()
                .try_for_each(|group| stack(Some(group.stack)).and(stack(group.holder))),
            _ => Ok(()),
        }
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        let count = self.modules + self.symbols + self.frames + self.stacks;
        if count >= MAX_SEGMENT_DEFINITIONS || self.bytes + bytes > MAX_SEGMENT_DEFINITION_BYTES {
            return Err(Fault::TooLarge("a segment's dictionary"));
        }
        self.bytes += bytes;
        Ok(())
    }
}

fn next(count: &mut u32) -> u32 {
    *count += 1;
    *count - 1
}

#[inline]
fn check(id: u32, defined: u32) -> Result<(), Fault> {
    if id < defined { Ok(()) } else { Err(Fault::Malformed("an id")) }
}
