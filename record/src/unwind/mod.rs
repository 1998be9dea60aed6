//! Turns a captured user stack into code addresses. Stack memory goes no further than this stage.

mod chain;
mod machine_code;
mod recover;
#[cfg(test)]
mod tests;
mod walk;

use offtrace_format::MAX_STACK_FRAMES;

use crate::Unwind;
use crate::code::{Code, Cursor, Location};
use crate::raw::{Registers, StackSnapshot};
use walk::{End, Walker};

/// Stands for a register that `/proc` does not tell. No memory lies there.
const UNKNOWN_REGISTER: u64 = 1 << 62;

/// The user part of a stack.
#[derive(Default)]
pub struct UserStack<'a> {
    /// Leaf first.
    pub locations: Vec<Location<'a>>,
    /// The root was not reached.
    pub truncated: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Unwinder {
    method: Unwind,
    /// The kernel stops following frame pointers at this many frames.
    max_chain_frames: usize,
}

impl Unwinder {
    pub fn new(method: Unwind) -> Self {
        let limit = crate::host::sysctl("kernel/perf_event_max_stack");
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
                let (locations, truncated) =
                    chain::whole(&snapshot.chain, code.space, chain_is_cut);
                UserStack { locations, truncated }
            }
        }
    }
}

fn from_registers<'a>(
    registers: &Registers,
    snapshot: &StackSnapshot,
    code: Code<'a>,
    chain_is_cut: bool,
) -> UserStack<'a> {
    let walker = Walker::new(code, registers.sp, &snapshot.memory);
    let mut start = Cursor {
        ip: registers.ip,
        sp: registers.sp,
        fp: registers.fp.unwrap_or(UNKNOWN_REGISTER),
        link: registers.link.unwrap_or(UNKNOWN_REGISTER),
        is_return: false,
    };
    let mut locations = Vec::with_capacity(32);
    // framehop follows no rule that takes the return address from a register.
    if let Some(ip) = registers.first_argument.filter(|&ip| walker.location(ip, true).is_some())
        && let Some(location) =
            walker.location(start.ip, false).filter(|&location| machine_code::is_in_vfork(location))
    {
        locations.push(location);
        start = Cursor { ip, is_return: true, ..start };
    }
    let is_whole = match walker.walk(start, &mut locations) {
        End::Root => true,
        End::OutOfMemory(at) if at.fp == UNKNOWN_REGISTER => {
            recover::finish(&walker, at, &mut locations)
        }
        End::OutOfMemory(at) => {
            chain::finish(&walker, &snapshot.chain, (start.fp, at.fp), chain_is_cut, &mut locations)
        }
        End::Failed => false,
    };
    let truncated = !is_whole || locations.len() > MAX_STACK_FRAMES;
    locations.truncate(MAX_STACK_FRAMES);
    UserStack { locations, truncated }
}
