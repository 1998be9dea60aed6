//! Turns a captured user stack into code addresses. Stack memory goes no further than this stage.

mod chain;
mod machine_code;
mod recover;
mod walk;

use crate::Unwind;
use crate::code::{Code, Site};
use crate::raw::Capture;

/// The user part of a stack.
#[derive(Default)]
pub struct UserStack<'a> {
    /// Leaf first.
    pub sites: Vec<Site<'a>>,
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

    pub fn unwind<'a>(&self, capture: &Capture, code: Code<'a>) -> UserStack<'a> {
        let chain_is_cut = capture.kernel.len() + capture.chain.len() >= self.max_chain_frames;
        // What was read from /proc has memory and no chain, whichever method was asked for.
        let can_walk = self.method == Unwind::Dwarf || !capture.memory.is_empty();
        match &capture.registers {
            _ if self.method == Unwind::None => UserStack::default(),
            Some(registers) if can_walk => {
                walk::from_registers(registers, capture, code, chain_is_cut)
            }
            _ => chain::whole(&capture.chain, code.space, chain_is_cut),
        }
    }
}
