//! x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::flow::{Flow, Instruction, Mention};

pub fn decode(address: u64, code: &[u8]) -> Vec<Instruction> {
    // The register that was last set by adding another to it.
    let mut sum = None;
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let describe = |it: iced_x86::Instruction| {
        let register = (it.op0_kind() == OpKind::Register).then(|| it.op0_register());
        let register = register.map(Register::full_register);
        let flow = match it.flow_control() {
            _ if it.is_invalid() => Flow::Unknown,
            FlowControl::Return => Flow::Return,
            FlowControl::Call if it.is_call_near() => Flow::Call(it.near_branch_target()),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                Flow::Jump(it.near_branch_target())
            }
            FlowControl::IndirectBranch if register.is_some() && register == sum => Flow::Switch,
            FlowControl::IndirectBranch
                if it.memory_base() == Register::None && it.memory_index_scale() == 8 =>
            {
                Flow::JumpThrough(it.memory_displacement64())
            }
            FlowControl::IndirectBranch => Flow::Unknown,
            _ => Flow::Next,
        };
        if it.mnemonic() == Mnemonic::Add && it.op1_kind() == OpKind::Register {
            sum = register;
        } else if register == sum || it.flow_control() != FlowControl::Next {
            sum = None;
        }
        // A segment other than fs or gs, `lock`, and the vector encodings.
        let is_odd = |byte: &u8| [0x26, 0x2e, 0x36, 0x3e, 0xf0, 0x62, 0xc4, 0xc5].contains(byte);
        let mut bytes = code.iter().skip(it.ip().wrapping_sub(address) as usize);
        let takes_probe = !bytes.find(|&&byte| byte != 0x66).is_some_and(is_odd)
            && !matches!(it.flow_control(), FlowControl::Interrupt | FlowControl::Exception);
        Instruction { bytes: it.ip()..it.next_ip(), flow, takes_probe }
    };
    decoder.into_iter().map(describe).collect()
}

/// `targets` are sorted. Only code that `is_fixed` in memory can hold an address as it is.
pub fn mentions(address: u64, code: &[u8], targets: &[u64], is_fixed: bool) -> Vec<Mention> {
    let (Some(&lowest), Some(&highest)) = (targets.first(), targets.last()) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for (index, &byte) in code.iter().enumerate() {
        let at = address.wrapping_add(index as u64);
        let mut note = |target: u64, is_short| {
            if (lowest..=highest).contains(&target) && targets.binary_search(&target).is_ok() {
                found.push(Mention { at, target, is_short });
            }
        };
        if let Some(number) = code[index..].first_chunk().copied().map(u32::from_le_bytes) {
            if expects_distance(&code[..index]) {
                note(at.wrapping_add_signed(4 + i64::from(number.cast_signed())), false);
            }
            if is_fixed {
                note(number.into(), false);
            }
        }
        if let (0xeb | 0x70..=0x7f, Some(distance)) = (byte, code.get(index + 1)) {
            note(at.wrapping_add_signed(2 + i64::from(distance.cast_signed())), true);
        }
    }
    found
}

/// Whether these bytes end as a call, a jump or an operand relative to `rip` begins. The zeros of a
/// long `nop` would otherwise mention the function that it pads.
fn expects_distance(before: &[u8]) -> bool {
    match before {
        [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f] => true,
        [.., mod_rm] => mod_rm & 0xc7 == 0x05,
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_told_from_a_tail_call_through_a_pointer() {
        let last = |code: &[u8]| decode(0x100, code).pop().unwrap().flow;
        assert_eq!(last(&[0x48, 0x01, 0xd0, 0xff, 0xe0]), Flow::Switch, "add rax, rdx; jmp rax");
        assert_eq!(
            last(&[0x48, 0x01, 0xd0, 0x48, 0x8b, 0x00, 0xff, 0xe0]),
            Flow::Unknown,
            "loaded"
        );
        assert_eq!(last(&[0xff, 0xe0]), Flow::Unknown, "jmp rax");
        assert_eq!(last(&[0xff, 0x24, 0xc5, 0, 0x20, 0, 0]), Flow::JumpThrough(0x2000));
        assert_eq!(last(&[0xc3, 0xe8, 0x00]), Flow::Unknown, "cut short");
        assert!(!decode(0x100, &[0x66, 0xf0, 0xff, 0x00])[0].takes_probe, "lock inc");
    }

    #[test]
    fn padding_does_not_mention_the_function_behind_it() {
        let count = |code: &[u8]| mentions(0x100, code, &[0x100 + code.len() as u64], false).len();
        assert_eq!(count(&[0x0f, 0x1f, 0x80, 0, 0, 0, 0]), 0, "nop");
        assert_eq!(count(&[0xe9, 0, 0, 0, 0]), 1, "jmp");
        assert_eq!(count(&[0x0f, 0x84, 0, 0, 0, 0]), 1, "je");
        assert_eq!(count(&[0x48, 0x8d, 0x3d, 0, 0, 0, 0]), 1, "lea");
    }
}
