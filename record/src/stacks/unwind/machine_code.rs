//! Recognizes the few instructions that confirm a guess about a frame.

use std::ops::Range;

use crate::inspect::code::{Binary, Location};

/// glibc's `vfork` on x86-64 keeps its return address in `rdi`, safe from the child on its stack.
pub fn is_in_vfork(location: Location) -> bool {
    // pop rdi; mov eax, 58; syscall
    const VFORK: [u8; 8] = [0x5f, 0xb8, 58, 0, 0, 0, 0x0f, 0x05];
    cfg!(target_arch = "x86_64")
        && location.offset.checked_sub(8).and_then(|at| location.binary.code(at)) == Some(VFORK)
}

/// What a function reserves below its frame pointer, if it starts by setting one up. `executed`
/// runs from its start to where it is now: what follows may be another function's.
#[cfg(target_arch = "x86_64")]
pub fn locals_bytes(binary: &Binary, executed: Range<u64>) -> Option<u64> {
    const MOV_RBP_RSP: &[u8] = &[0x48, 0x89, 0xe5];
    let mut code: [u8; 80] = binary.code(executed.start)?;
    code.iter_mut().skip(executed.count()).for_each(|byte| *byte = 0);
    let set_up_at = code[..32].windows(3).position(|bytes| bytes == MOV_RBP_RSP)?;
    let reserved = code[set_up_at..].windows(7).find_map(|bytes| match *bytes {
        // sub rsp, and add rsp, -128, which is shorter than subtracting 128.
        [0x48, 0x83, 0xec, bytes, ..] => Some(bytes.into()),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        _ => None,
    });
    Some(reserved.unwrap_or(0))
}

/// Compilers lay out aarch64 frames in too many ways to tell.
#[cfg(target_arch = "aarch64")]
pub fn locals_bytes(_binary: &Binary, _executed: Range<u64>) -> Option<u64> {
    None
}
