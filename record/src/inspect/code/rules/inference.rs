//! Reads a frame's layout from x86-64 machine code that has no table, as musl has none.
//!
//! It follows the stack pointer through the code: from a function's start to the place, or from
//! the place to a return. Compilers align the stack to 16 bytes at each call. That exposes a path
//! which began in mid-function, or ran into the next function behind a call that never returns.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::FxHashMap;

use super::frame_rule::registers::{FP, SP};
use super::frame_rule::{Cfa, FrameRule, Rule, Saved};

const MAX_INSTRUCTIONS: usize = 4096;
/// How far before a place the start of a function without a symbol is looked for.
const MAX_START_DISTANCE: u64 = 1024;
const BLOCK_BYTES: u64 = 1024;
const LONGEST_INSTRUCTION_BYTES: u64 = 15;

/// The rule for the code at `offset`, whose function starts at `start` if that is known. `read`
/// returns up to so many bytes of the file, from an offset.
pub fn infer(
    (offset, is_return): (u64, bool),
    start: Option<u64>,
    read: impl Fn(u64, u64) -> Option<Vec<u8>>,
) -> Rule {
    let mut code = Code { read, blocks: FxHashMap::default(), info: InstructionInfoFactory::new() };
    if code.runs_into_halt(offset) {
        return Rule::Root;
    }
    let rule = start
        .and_then(|start| code.since_start(start, (offset, is_return)))
        .or_else(|| code.until_return((offset, is_return)))
        .or_else(|| {
            // A function that never returns has only its prologue to go by.
            let starts = (offset.saturating_sub(MAX_START_DISTANCE)..offset).rev();
            let mut starts = starts.take_while(|_| is_return && start.is_none());
            starts.find_map(|start| {
                code.may_start_function(start).then(|| code.since_start(start, (offset, true)))?
            })
        });
    rule.map_or(Rule::Unknown, Rule::Inferred)
}

/// A distance from what the stack or frame pointer held when the path began.
type Address = (gimli::Register, i64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Address(Address),
    LoadedFrom(Address),
    Unknown,
}

const FIRST_FP: Value = Value::Address((FP, 0));

/// The two pointers, somewhere along a path.
#[derive(Clone, Copy)]
struct State {
    sp: Value,
    fp: Value,
    /// Where the path has put the frame pointer that it began with.
    fp_saved_at: Option<Address>,
    /// The stack pointer at the path's first call.
    sp_at_call: Option<Address>,
}

impl Value {
    fn address(self) -> Option<Address> {
        if let Self::Address(address) = self { Some(address) } else { None }
    }

    fn plus(self, bytes: i64) -> Self {
        self.address().map_or(Self::Unknown, |(base, at)| Self::Address((base, at + bytes)))
    }
}

impl State {
    const FIRST: Self =
        Self { sp: Value::Address((SP, 0)), fp: FIRST_FP, fp_saved_at: None, sp_at_call: None };

    fn get(&self, register: Register) -> Value {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.fp,
            _ => Value::Unknown,
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        let value = if register.is_gpr64() { value } else { Value::Unknown };
        match register.full_register() {
            Register::RSP => self.sp = value,
            Register::RBP => self.fp = value,
            _ => {}
        }
    }

    fn load(&self, from: Value) -> Value {
        match from.address() {
            Some(address) if self.fp_saved_at == Some(address) => FIRST_FP,
            address => address.map_or(Value::Unknown, Value::LoadedFrom),
        }
    }

    fn store(&mut self, at: Value, register: Register) {
        if self.get(register) == FIRST_FP {
            self.fp_saved_at = self.fp_saved_at.or(at.address());
        }
    }

    fn pop(&mut self, register: Register) {
        let value = self.load(self.sp);
        self.sp = self.sp.plus(8);
        self.set(register, value);
    }

    fn execute(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let constant = instruction.try_immediate(1).ok().map(|value| i64::from(value as i32));
        let memory = match instruction.memory_index() {
            Register::None => self.get(instruction.memory_base()),
            _ => Value::Unknown,
        };
        let memory = memory.plus((instruction.memory_displacement32() as i32).into());
        match (instruction.mnemonic(), constant) {
            (Mnemonic::Call, _) => self.sp_at_call = self.sp_at_call.or(self.sp.address()),
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                self.sp = self.sp.plus(-8);
                self.store(self.sp, target);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) => self.pop(target),
            (Mnemonic::Leave, _) => {
                self.sp = self.fp;
                self.pop(Register::RBP);
            }
            (Mnemonic::Add, Some(bytes)) => self.set(target, self.get(target).plus(bytes)),
            (Mnemonic::Sub, Some(bytes)) => self.set(target, self.get(target).plus(-bytes)),
            (Mnemonic::Lea, _) => self.set(target, memory),
            (Mnemonic::Mov, _) => match (instruction.op0_kind(), instruction.op1_kind()) {
                (OpKind::Memory, _) => self.store(memory, source),
                (_, OpKind::Memory) => self.set(target, self.load(memory)),
                _ => self.set(target, self.get(source)),
            },
            _ => {
                for used in info.info(instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        self.set(used.register(), Value::Unknown);
                    }
                }
            }
        }
    }

    /// The rule at the end of a path that began at a function's start.
    fn rule_since_start(&self, is_at_call: bool) -> Option<FrameRule> {
        let fp = match self.fp_saved_at {
            Some((SP, at)) => Saved::At(at - 8),
            _ if self.fp == FIRST_FP => Saved::Unchanged,
            _ => Saved::Lost,
        };
        let cfa = match (self.sp.address(), self.fp.address()) {
            (_, Some((SP, at))) if self.fp_saved_at == Some((SP, at)) => Cfa::Offset(FP, 8 - at),
            (Some((SP, at)), _) if at <= 0 && (!is_at_call || at % 16 == -8) => {
                Cfa::Offset(SP, 8 - at)
            }
            _ => return None,
        };
        Some(FrameRule { cfa, return_address: Saved::At(-8), fp, preserved: Default::default() })
    }

    /// The rule at the beginning of a path that has come to a return.
    fn rule_at_return(&self) -> Option<FrameRule> {
        let (base, at) = self.sp.address()?;
        let is_aligned =
            self.sp_at_call.is_none_or(|call| call.0 != base || (at - call.1) % 16 == 8);
        let fp = match self.fp {
            FIRST_FP => Saved::Unchanged,
            Value::LoadedFrom(slot) if slot.0 == base => Saved::At(slot.1 - at - 8),
            _ => Saved::Lost,
        };
        let (cfa, return_address) = (Cfa::Offset(base, at + 8), Saved::At(-8));
        (is_aligned && at >= 0).then(|| FrameRule {
            cfa,
            return_address,
            fp,
            preserved: Default::default(),
        })
    }
}

struct Code<Read> {
    read: Read,
    blocks: FxHashMap<u64, Vec<u8>>,
    info: InstructionInfoFactory,
}

impl<Read: Fn(u64, u64) -> Option<Vec<u8>>> Code<Read> {
    fn since_start(&mut self, start: u64, (offset, is_return): (u64, bool)) -> Option<FrameRule> {
        self.search(start, State::FIRST, |instruction, state| {
            (instruction.ip() == offset).then(|| state.rule_since_start(is_return))
        })?
    }

    fn until_return(&mut self, (offset, is_return): (u64, bool)) -> Option<FrameRule> {
        let first = State { sp_at_call: is_return.then_some((SP, 0)), ..State::FIRST };
        self.search(offset, first, |instruction, state| {
            (instruction.mnemonic() == Mnemonic::Ret).then(|| state.rule_at_return())?
        })
    }

    /// Follows every path until `found` answers. Those that pass the fewest calls come first.
    fn search<T>(
        &mut self,
        from: u64,
        first: State,
        found: impl Fn(&Instruction, &State) -> Option<T>,
    ) -> Option<T> {
        let (mut paths, mut seen) = (VecDeque::from([(from, first)]), FxHashMap::default());
        while let Some((at, mut state)) =
            paths.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS)
        {
            let Entry::Vacant(place) = seen.entry(at) else { continue };
            place.insert(state.sp);
            let instruction = self.decode(at);
            if let Some(answer) = found(&instruction, &state) {
                return Some(answer);
            }
            state.execute(&instruction, &mut self.info);
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Hlt => {}
                _ if instruction.mnemonic() == Mnemonic::Call => paths.push_back((next, state)),
                FlowControl::Next | FlowControl::Call => paths.push_front((next, state)),
                FlowControl::UnconditionalBranch => paths.push_front((target, state)),
                FlowControl::ConditionalBranch => {
                    // A loop that moves the stack pointer, such as a stack probe, hides how far.
                    if target <= at && seen.get(&target).is_some_and(|&sp| sp != state.sp) {
                        state.sp = Value::Unknown;
                    }
                    [target, next].into_iter().for_each(|at| paths.push_front((at, state)))
                }
                _ => {}
            }
        }
        None
    }

    /// A thread's first function ends the thread, with a system call and a `hlt` behind it.
    fn runs_into_halt(&mut self, mut at: u64) -> bool {
        let mut last = Mnemonic::INVALID;
        for _ in 0..8 {
            let instruction = self.decode(at);
            match instruction.mnemonic() {
                Mnemonic::Hlt => return last == Mnemonic::Syscall,
                this @ (Mnemonic::Mov | Mnemonic::Xor | Mnemonic::Syscall) => last = this,
                _ => break,
            }
            at = instruction.next_ip();
        }
        false
    }

    /// Whether the bytes before `at` can be padding, or the end of another function.
    fn may_start_function(&mut self, at: u64) -> bool {
        let Some(&before) = self.bytes(at.saturating_sub(5)).first_chunk::<5>() else {
            return false;
        };
        matches!(
            before,
            [.., 0xc3 | 0x90 | 0xcc | 0xf4 | 0x00]
                | [0xe8 | 0xe9, ..]
                | [.., 0xeb, _]
                | [.., 0xff, 0xe0..=0xe7]
        )
    }

    fn decode(&mut self, at: u64) -> Instruction {
        Decoder::with_ip(64, self.bytes(at), at, DecoderOptions::NONE).decode()
    }

    fn bytes(&mut self, at: u64) -> &[u8] {
        let start = at - at % BLOCK_BYTES;
        let read =
            || (self.read)(start, BLOCK_BYTES + LONGEST_INSTRUCTION_BYTES).unwrap_or_default();
        self.blocks.entry(start).or_insert_with(read).get((at - start) as usize..).unwrap_or(&[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CFA behind the call that ends at `offset`, in code without symbols.
    fn cfa(code: &[u8], offset: u64) -> Option<Cfa> {
        let code = [&[0xcc; 8], code].concat();
        match infer((offset + 8, true), None, |at, _| Some(code.get(at as usize..)?.to_vec())) {
            Rule::Inferred(rule) => Some(rule.cfa),
            _ => None,
        }
    }

    const CALL: &[u8] = &[0xff, 0xd0];
    // push rbx; sub rsp, 16
    const PROLOGUE: &[u8] = &[0x53, 0x48, 0x83, 0xec, 0x10];
    // add rsp, 16; pop rbx; ret
    const EPILOGUE: &[u8] = &[0x48, 0x83, 0xc4, 0x10, 0x5b, 0xc3];

    #[test]
    fn an_epilogue_tells_the_size_of_a_frame() {
        assert_eq!(cfa(&[CALL, EPILOGUE].concat(), 2), Some(Cfa::Offset(SP, 32)));
        // leave; ret
        assert_eq!(cfa(&[CALL, &[0xc9, 0xc3]].concat(), 2), Some(Cfa::Offset(FP, 16)));
    }

    #[test]
    fn the_function_behind_a_call_that_never_returns_is_not_mistaken_for_its_rest() {
        let next = [PROLOGUE, EPILOGUE].concat();
        assert_eq!(cfa(&[CALL, &next].concat(), 2), None);
        assert_eq!(cfa(&[PROLOGUE, CALL, &next].concat(), 7), Some(Cfa::Offset(SP, 32)));
    }

    #[test]
    fn a_stack_pointer_that_is_computed_gives_no_rule() {
        // add rsp, rax; ret
        assert_eq!(cfa(&[CALL, &[0x48, 0x01, 0xc4, 0xc3]].concat(), 2), None);
        // push rbx; sub rsp, 16; jne to the sub
        let probing = [PROLOGUE, &[0x75, 0xfa], CALL].concat();
        assert_eq!(cfa(&probing, 9), None);
        // jmp to itself
        assert_eq!(cfa(&[CALL, &[0xeb, 0xfe]].concat(), 2), None);
    }
}
