//! Finds the frame pointer of a thread that was read from `/proc`, which does not tell it.
//!
//! A function's uninitialized locals are full of frames that earlier calls left behind, and those
//! lead to the root too. So a candidate must also be the right distance above the stack pointer, or
//! hold a call of this very function.

use super::machine_code;
use super::walk::{NativeFrame, Walker};
use crate::inspect::code::{Call, Cursor, Step};

/// The callee-saved registers that can lie between the locals and the frame pointer.
const MAX_SAVED_REGISTERS: u64 = 6;
/// Bounds the work on a stack that is built to mislead.
const MAX_CANDIDATES: usize = 256;

/// Continues a walk whose last frame needs the frame pointer. Returns whether it reached the root.
pub fn finish<'a>(walker: &Walker<'a, '_>, at: Cursor, frames: &mut Vec<NativeFrame<'a>>) -> bool {
    let Some(&NativeFrame { location, .. }) = frames.last() else { return false };
    let Some(function) = location.binary.function(location.lookup_offset()) else { return false };
    let is_inside = |NativeFrame { location: other, .. }: &NativeFrame| {
        other.binary.id == location.binary.id && function.contains(&other.lookup_offset())
    };
    let locals_bytes = machine_code::locals_bytes(location.binary, function.start..location.offset);
    let lowest = at.sp.saturating_add(locals_bytes.unwrap_or(0));

    let candidates = (lowest..walker.memory_end()).step_by(8).filter_map(|fp| {
        let caller = walker.location(walker.read(fp.checked_add(8)?)?, true)?;
        // JIT code cannot be read, so any address in it may follow a call.
        let call = if caller.binary.is_elf() { caller.call()? } else { Call::Indirect };
        let calls_it =
            call == Call::Direct(function.start) && caller.binary.id == location.binary.id;
        Some((fp, calls_it))
    });
    for (fp, calls_it) in candidates.take(MAX_CANDIDATES) {
        let is_in_place = locals_bytes.is_some() && fp - lowest <= 8 * MAX_SAVED_REGISTERS;
        let mut rest = Vec::new();
        if (calls_it || is_in_place)
            && walker.walk(Cursor { fp: Some(fp), ..at }, &mut rest).0 == Step::Root
            && rest.len() > 1
            // A frame left by one of this function's own callees leads back through it.
            && (calls_it || !rest[1..].iter().any(is_inside))
        {
            frames.extend(&rest[1..]);
            return true;
        }
    }
    false
}
