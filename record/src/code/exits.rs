//! Finds the instructions by which a function returns.
//!
//! Probes on those leave the stack alone. A return probe replaces the return address, which ends
//! every walk of the stack there: the recorder's, and that of an exception.

/// An instruction, as far as it leads anywhere but to the next.
enum Flow {
    Next,
    Return,
    Jump(u64),
    /// A jump through a register, or bytes that are no instruction.
    Unknown,
}

/// `pieces` are the function's code, each with its address. `None` if it may leave by a jump, or
/// if its bytes are not plainly a row of instructions.
pub fn returns(pieces: &[(u64, Vec<u8>)]) -> Option<Vec<u64>> {
    let (mut starts, mut targets, mut returns) = (Vec::new(), Vec::new(), Vec::new());
    for (address, flow) in pieces.iter().flat_map(|(address, code)| decode(*address, code)) {
        starts.push(address);
        match flow {
            Flow::Next => {}
            Flow::Return => returns.push(address),
            Flow::Jump(target) => targets.push(target),
            Flow::Unknown => return None,
        }
    }
    starts.sort_unstable();
    targets.iter().all(|target| starts.binary_search(target).is_ok()).then_some(returns)
}

#[cfg(target_arch = "x86_64")]
fn decode(address: u64, code: &[u8]) -> Vec<(u64, Flow)> {
    use iced_x86::{Decoder, DecoderOptions, FlowControl};
    let flow = |instruction: &iced_x86::Instruction| match instruction.flow_control() {
        _ if instruction.is_invalid() => Flow::Unknown,
        FlowControl::Return => Flow::Return,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            Flow::Jump(instruction.near_branch_target())
        }
        FlowControl::IndirectBranch => Flow::Unknown,
        _ => Flow::Next,
    };
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    decoder.into_iter().map(|instruction| (instruction.ip(), flow(&instruction))).collect()
}

#[cfg(target_arch = "aarch64")]
fn decode(address: u64, code: &[u8]) -> Vec<(u64, Flow)> {
    let flow = |at: u64, word: u32| {
        // The distance is a signed count of words, in `bits` bits from bit `first`.
        let jump = |first: u32, bits: u32| {
            let words = (word << (32 - first - bits)).cast_signed() >> (32 - bits);
            Flow::Jump(at.wrapping_add_signed(4 * i64::from(words)))
        };
        match word {
            0xd65f_03c0 => Flow::Return,
            // `br`, and the returns that check a signature, which the kernel cannot step over.
            _ if word & 0xfe20_0000 == 0xd600_0000 => Flow::Unknown,
            _ if word & 0xfc00_0000 == 0x1400_0000 => jump(0, 26),
            _ if word & 0xff00_0000 == 0x5400_0000 => jump(5, 19),
            _ if word & 0x7e00_0000 == 0x3400_0000 => jump(5, 19),
            _ if word & 0x7e00_0000 == 0x3600_0000 => jump(5, 14),
            _ => Flow::Next,
        }
    };
    let words = code.as_chunks::<4>().0.iter().map(|word| u32::from_le_bytes(*word));
    (0..)
        .map(|at| address.wrapping_add(4 * at))
        .zip(words)
        .map(|(at, word)| (at, flow(at, word)))
        .collect()
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_function_that_never_jumps_away_has_its_returns_listed() {
        let of = |code: &[u8]| returns(&[(0x100, code.to_vec())]);
        // je +1; ret; mov al, 0xc3; ret
        assert_eq!(of(&[0x74, 0x01, 0xc3, 0xb0, 0xc3, 0xc3]), Some(vec![0x102, 0x105]));
        assert_eq!(of(&[0x74, 0x02, 0xc3, 0xb0, 0xc3, 0xc3]), None, "into an instruction");
        assert_eq!(of(&[0x74, 0x01, 0xc3, 0xeb, 0x40]), None, "a tail call");
        assert_eq!(of(&[0xff, 0xe0]), None, "jmp rax");
        assert_eq!(of(&[0xc3, 0xe8, 0x00]), None, "cut short");
        let with_cold = [(0x100, vec![0x74, 0x0e, 0xc3]), (0x110, vec![0xc3])];
        assert_eq!(returns(&with_cold), Some(vec![0x102, 0x110]));
    }
}
