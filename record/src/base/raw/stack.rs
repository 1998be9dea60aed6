//! The material that a stack is made from.

use offtrace_format::{Nanos, State, Text};

use super::wait::SwitchFields;
use crate::base::runtime_stack::RuntimeStack;

#[derive(Debug)]
pub struct SwitchSample {
    pub period: u32,
    /// The software event has none.
    pub fields: Option<SwitchFields>,
    pub stack: StackSnapshot,
}

/// The material for one stack. `memory` is the target's data: it must never reach the trace.
#[derive(Debug, Default)]
pub struct StackSnapshot {
    /// Kernel addresses, leaf first.
    pub kernel: Vec<u64>,
    /// User addresses that the kernel found along frame pointers, leaf first.
    pub chain: Vec<u64>,
    /// Absent for kernel threads and 32-bit programs.
    pub registers: Option<Registers>,
    /// The user stack, from the stack pointer up.
    pub memory: Vec<u8>,
    /// The recorder was behind, and left `memory` out.
    pub is_cut: bool,
    /// What `memory` lacked, read later in the same wait.
    pub more_memory: Vec<Region>,
    /// Its frames in an interpreter or a virtual machine, where those were read.
    pub runtime: Option<Box<RuntimeStack>>,
}

/// A part of a target's memory.
#[derive(Debug)]
pub struct Region {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl StackSnapshot {
    pub fn weight_bytes(&self) -> usize {
        let more = self.more_memory.iter().map(|region| region.bytes.len()).sum::<usize>();
        size_of::<SwitchSample>()
            + 8 * (self.kernel.len() + self.chain.len())
            + self.memory.len()
            + more
    }
}

/// User registers at the entry to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// `/proc` does not tell it.
    pub fp: Option<u64>,
    /// aarch64 only, and `/proc` does not tell it.
    pub link: Option<u64>,
    /// Inside a system call, its first argument.
    pub first_argument: Option<u64>,
}

impl Registers {
    /// From the registers that the recorder asks for, in the kernel's order.
    pub fn from_values(mut values: impl Iterator<Item = u64>) -> Option<Self> {
        let (first_argument, fp) = (Some(values.next()?), Some(values.next()?));
        let link = if cfg!(target_arch = "aarch64") { Some(values.next()?) } else { None };
        Some(Self { first_argument, fp, link, sp: values.next()?, ip: values.next()? })
    }
}

/// A thread as `/proc` showed it.
#[derive(Debug)]
pub struct Probed {
    pub since: Nanos,
    pub state: State,
    /// Kernel functions, leaf first.
    pub kernel_names: Vec<Text>,
    pub stack: StackSnapshot,
}
