//! Finds the variables that a function's code refers to, for runtimes that export no symbol for them.
//!
//! The decoding is rough, so a caller must check what it finds at each address.

use super::memory::Memory;

const MAX_CODE_BYTES: usize = 1 << 16;

/// The addresses that the code at `start` loads from or computes, in its order.
pub fn data(memory: &Memory, start: u64, length: u64) -> Vec<u64> {
    let code = memory.bytes(start, length, MAX_CODE_BYTES).unwrap_or_default();
    if cfg!(target_arch = "aarch64") { paged(&code, start) } else { relative(&code, start) }
}

/// The addresses of what may be calls, each with that of the function that it would call.
pub fn calls(memory: &Memory, start: u64, length: u64) -> Vec<(u64, u64)> {
    let code = memory.bytes(start, length, MAX_CODE_BYTES).unwrap_or_default();
    let call = |(bytes, at): (&[u8], u64)| {
        let distance = if cfg!(target_arch = "aarch64") {
            let word = u32::from_le_bytes(*bytes.first_chunk()?);
            (at % 4 == 0 && word >> 26 == 0b100101)
                .then_some(i64::from((word << 6).cast_signed() >> 4))?
        } else {
            (bytes[0] == 0xe8).then_some(5 + i64::from(i32::from_le_bytes(*bytes.last_chunk()?)))?
        };
        Some((at, at.wrapping_add_signed(distance)))
    };
    code.windows(5).zip(start..).filter_map(call).collect()
}

/// x86-64: `mov` and `lea` from an address that is relative to the next instruction.
fn relative(code: &[u8], start: u64) -> Vec<u64> {
    let target = |(bytes, at): (&[u8], u64)| {
        let &[0x48 | 0x4c, 0x8b | 0x8d, operands, a, b, c, d] = bytes else { return None };
        (operands & 0xc7 == 5)
            .then(|| at.wrapping_add_signed(7 + i64::from(i32::from_le_bytes([a, b, c, d]))))
    };
    code.windows(7).zip(start..).filter_map(target).collect()
}

/// aarch64: `adrp` takes a page, and an `add` or an `ldr` goes on from that register.
fn paged(code: &[u8], start: u64) -> Vec<u64> {
    let mut pages = [None; 32];
    let target = |(&bytes, at): (&[u8; 4], u64)| {
        let word = u32::from_le_bytes(bytes);
        if word & 0x9f00_0000 == 0x9000_0000 {
            let distance = ((word >> 5 & 0x7ffff) << 2 | word >> 29 & 3) << 11;
            pages[word as usize & 31] =
                Some((at & !0xfff).wrapping_add_signed(i64::from(distance.cast_signed()) << 1));
        }
        let scale = match word >> 22 {
            0x244 => 1,
            0x3e5 => 8,
            _ => return None,
        };
        Some(pages[(word >> 5) as usize & 31]?.wrapping_add(u64::from(word >> 10 & 0xfff) * scale))
    };
    code.as_chunks().0.iter().zip((start..).step_by(4)).filter_map(target).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_architectures_give_the_address_of_a_variable() {
        // push %rbp; mov 0x100(%rip),%rcx; mov 0x8(%rax),%rcx
        let x86 = [0x55, 0x48, 0x8b, 0x0d, 0, 1, 0, 0, 0x48, 0x8b, 0x48, 8, 0, 0, 0];
        assert_eq!(relative(&x86, 0x1000), [0x1108]);
        // adrp x27, +0x2000; ldr x1, [x27, #16]; add x0, x27, #4; ldr x1, [x2]
        let arm = [0xd000_001b_u32, 0xf940_0b61, 0x9100_1360, 0xf940_0041].map(u32::to_le_bytes);
        assert_eq!(paged(arm.as_flattened(), 0x1234), [0x3010, 0x3004]);
    }
}
