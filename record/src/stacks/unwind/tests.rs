//! Unwinds made-up stacks through code that has no tables.

use offtrace_format::{ModuleKind, Nanos, Tid};

use super::*;
use crate::inspect::code::{AddressSpace, Binary, BinaryId, Mapping};

const SP: u64 = 0x7000;

/// The addresses from the leaf, and whether the stack is truncated. Code lies from 0x1000 to 0x2000.
fn unwind(method: Unwind, snapshot: &StackSnapshot) -> (Vec<u64>, bool) {
    let binary = Binary::new(BinaryId(1), ModuleKind::Anonymous, "jit".into(), None, Tid(0)).into();
    let mut space = AddressSpace::default();
    space.insert(Mapping { start: 0x1000, end: 0x2000, file_offset: 0x1000, binary });
    let stack = Unwinder::new(method)
        .unwind(snapshot, Code { space: &space, jit: None, time: Nanos::ZERO });
    (stack.frames.iter().map(|frame| frame.location.address).collect(), stack.truncated)
}

/// A thread at 0x1001 whose frame pointer is its stack pointer.
fn snapshot(words: &[u64], chain: &[u64]) -> StackSnapshot {
    StackSnapshot {
        registers: Some(Registers { ip: 0x1001, sp: SP, fp: Some(SP), ..Registers::default() }),
        memory: words.iter().flat_map(|word| word.to_le_bytes()).collect(),
        chain: chain.to_vec(),
        ..StackSnapshot::default()
    }
}

#[test]
fn frame_pointers_lead_to_the_root() {
    let whole = snapshot(&[SP + 16, 0x1100, 0, 0x1200], &[]);
    assert_eq!(unwind(Unwind::Dwarf, &whole), (vec![0x1001, 0x1100, 0x1200], false));
    assert_eq!(unwind(Unwind::None, &whole), (vec![], false));
}

#[test]
fn a_broken_or_circular_stack_is_truncated_and_gains_no_frame() {
    for words in
        [[SP + 16, 0x1100, 0, 0x9999], [SP, 0x1100, 0, 0x1200], [SP + 17, 0x1100, 0, 0x1200]]
    {
        assert_eq!(unwind(Unwind::Dwarf, &snapshot(&words, &[])), (vec![0x1001, 0x1100], true));
    }
}

#[test]
fn the_kernels_chain_goes_on_where_the_copy_ends() {
    let (words, chain) = ([SP + 16, 0x1100], [0x1001, 0x1100, 0x1200, 0x1300]);
    assert_eq!(unwind(Unwind::Dwarf, &snapshot(&words, &chain)), (chain.to_vec(), false));
    assert_eq!(unwind(Unwind::Dwarf, &snapshot(&words, &[])), (vec![0x1001, 0x1100], true));
}

#[test]
fn a_chain_ends_at_the_first_address_that_is_not_code() {
    let chain = snapshot(&[], &[0x1001, 0x1100, 0x9999, 0x1200]);
    assert_eq!(unwind(Unwind::FramePointers, &chain), (vec![0x1001, 0x1100], true));
}
