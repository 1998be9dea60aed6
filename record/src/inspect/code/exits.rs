//! Finds the instructions that run once for each return of a function, and at no other time.
//!
//! The kernel's return probe is never used. It replaces the return address in every process that
//! runs the file, and so kills those that throw exceptions or switch stacks.

use std::ops::Range;

use super::instructions::{Flow, Instruction};
use super::references::{Disassembler, Reference};

/// Bounds the search through a chain of tail calls.
const MAX_PIECES: usize = 256;

/// `pieces` are the function's code, and `entries` where calls enter it. `None` if it may leave by
/// a tail call whose end cannot be seen.
pub fn find(code: &Disassembler, entries: &[u64], pieces: &[Range<u64>]) -> Option<Vec<u64>> {
    return_instructions(code, entries, pieces).or_else(|| return_addresses(code, entries))
}

/// Those of the function, and of the code that it jumps to and that nothing else leads to.
fn return_instructions(
    code: &Disassembler,
    entries: &[u64],
    own: &[Range<u64>],
) -> Option<Vec<u64>> {
    let covers = |pieces: &[Range<u64>], at: &u64| pieces.iter().any(|piece| piece.contains(at));
    let (mut pieces, mut unread) = (own.to_vec(), own.to_vec());
    let (mut starts, mut targets, mut returns) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(piece) = unread.pop() {
        for Instruction { bytes, flow, takes_probe } in code.decode(&piece)? {
            starts.push(bytes.start);
            match flow {
                Flow::Next | Flow::Call(_) | Flow::Switch => {}
                Flow::Return if takes_probe => returns.push(bytes.start),
                // The call would seem to begin again.
                Flow::Jump(target) if entries.contains(&target) => return None,
                Flow::Jump(target) => {
                    targets.push(target);
                    if !covers(&pieces, &target) {
                        let next =
                            (code.function_at)(target).filter(|_| pieces.len() < MAX_PIECES)?;
                        pieces.push(next.clone());
                        unread.push(next);
                    }
                }
                Flow::JumpThrough(table) => {
                    let first =
                        u64::from_le_bytes(code.elf.loaded_bytes(table, 8)?.try_into().ok()?);
                    let is_case = |of: &Range<u64>| of.contains(&first) && of.start != first;
                    pieces.iter().any(is_case).then_some(())?;
                }
                Flow::Return | Flow::Unknown => return None,
            }
        }
    }
    starts.sort_unstable();
    targets.iter().all(|target| starts.binary_search(target).is_ok()).then_some(())?;

    let ways_in = Vec::from_iter(pieces[own.len()..].iter().map(|piece| piece.start));
    let is_ours = |of: &Reference| matches!(of, Reference::Jump { from } if covers(&pieces, from));
    (ways_in.is_empty() || code.references(ways_in).iter().all(is_ours)).then_some(returns)
}

/// The instructions after its calls, if it has no other callers and nothing else leads to them.
fn return_addresses(code: &Disassembler, entries: &[u64]) -> Option<Vec<u64>> {
    let after_call = |reference| {
        let Reference::Call { returns_to } = reference else { return None };
        let caller = code.decode(&(code.function_at)(returns_to - 1)?)?;
        // Its table of cases is not read, and may lead there.
        let is_plain = caller.iter().all(|it| it.flow != Flow::Switch);
        let next = caller.iter().find(|it| it.bytes.start == returns_to)?;
        (is_plain && next.takes_probe).then_some(returns_to)
    };
    let found: Vec<u64> =
        code.references(entries.to_vec()).into_iter().map(after_call).collect::<Option<_>>()?;
    code.references(found.clone()).is_empty().then_some(found)
}
