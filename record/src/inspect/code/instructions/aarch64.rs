//! aarch64.

use super::flow::{Flow, Instruction, Mention};

const RET: u32 = 0xd65f_03c0;

pub fn decode(address: u64, code: &[u8]) -> Vec<Instruction> {
    let mut previous = 0;
    let describe = |(at, word): (u64, u32)| {
        let before = std::mem::replace(&mut previous, word);
        let adds_up_target = before & 0xff00_0000 == 0x8b00_0000 && before & 31 == word >> 5 & 31;
        let is_indirect = word & 0xfe00_0000 == 0xd600_0000;
        let flow = match word {
            RET => Flow::Return,
            _ if word & 0xffff_fc1f == 0xd61f_0000 && adds_up_target => Flow::Switch,
            // `br`, and the returns that check a signature, which the kernel cannot step over.
            _ if is_indirect && word & 0x0020_0000 == 0 => Flow::Unknown,
            _ => branch(at, word).unwrap_or(Flow::Next),
        };
        let is_exclusive = word & 0x3f00_0000 == 0x0800_0000;
        let is_system = word & 0xfe00_0000 == 0xd400_0000;
        let takes_probe = word == RET || !(is_indirect || is_exclusive || is_system);
        Instruction { bytes: at..at.wrapping_add(4), flow, takes_probe }
    };
    words(address, code).map(describe).collect()
}

/// `targets` are sorted. The two halves of an address can lie far apart, so any `adrp` of its page
/// counts, if some `add` has the rest.
pub fn mentions(address: u64, code: &[u8], targets: &[u64], _is_fixed: bool) -> Vec<Mention> {
    let mut is_added = [false; 4096];
    for (_, word) in words(address, code).filter(|(_, word)| word & 0xffc0_0000 == 0x9100_0000) {
        is_added[(word >> 10 & 0xfff) as usize] = true;
    }
    let mut found = Vec::new();
    for (at, word) in words(address, code) {
        let distance = signed(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
        let (first, count) = match (branch(at, word), word & 0x9f00_0000) {
            (Some(Flow::Call(target) | Flow::Jump(target)), _) => (target, 1),
            (_, 0x1000_0000) => (at.wrapping_add_signed(distance), 1),
            (_, 0x9000_0000) => ((at & !0xfff).wrapping_add_signed(distance << 12), 4096),
            _ => continue,
        };
        let from_first = &targets[targets.partition_point(|&target| target < first)..];
        let meant = from_first.iter().take_while(|&&target| target - first < count);
        let meant = meant.filter(|&&target| count == 1 || is_added[(target & 0xfff) as usize]);
        found.extend(meant.map(|&target| Mention { at, target, is_short: false }));
    }
    found
}

fn branch(at: u64, word: u32) -> Option<Flow> {
    let target = |first, bits| at.wrapping_add_signed(4 * signed(word, first, bits));
    Some(match word {
        _ if word & 0xfc00_0000 == 0x9400_0000 => Flow::Call(target(0, 26)),
        _ if word & 0xfc00_0000 == 0x1400_0000 => Flow::Jump(target(0, 26)),
        _ if word & 0xff00_0000 == 0x5400_0000 => Flow::Jump(target(5, 19)),
        _ if word & 0x7e00_0000 == 0x3400_0000 => Flow::Jump(target(5, 19)),
        _ if word & 0x7e00_0000 == 0x3600_0000 => Flow::Jump(target(5, 14)),
        _ => return None,
    })
}

/// The number in `bits` bits from bit `first`.
fn signed(word: u32, first: u32, bits: u32) -> i64 {
    ((word << (32 - first - bits)).cast_signed() >> (32 - bits)).into()
}

fn words(address: u64, code: &[u8]) -> impl Iterator<Item = (u64, u32)> {
    let addresses = (0..).map(move |index| address.wrapping_add(4 * index));
    addresses.zip(code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_and_addresses_are_those_of_the_assembler() {
        let program = [
            (0x9400_0040, Flow::Call(0x1100)), // bl .+0x100
            (0x17ff_ffff, Flow::Jump(0x1000)), // b .-4
            (0xb400_0040, Flow::Jump(0x1010)), // cbz x0, .+8
            (0x8b20_8820, Flow::Next),         // add x0, x1, w0, sxtb #2
            (0xd61f_0000, Flow::Switch),       // br x0
            (0xd61f_0200, Flow::Unknown),      // br x16
            (0xd63f_0020, Flow::Next),         // blr x1
            (0xd65f_0bff, Flow::Unknown),      // retaa
            (0xb000_0000, Flow::Next),         // adrp x0, .+0x1000
            (0x9100_4000, Flow::Next),         // add x0, x0, #0x10
            (RET, Flow::Return),
        ];
        let code = program.map(|(word, _)| word.to_le_bytes()).concat();
        let decoded = decode(0x1000, &code);
        assert_eq!(Vec::from_iter(decoded.iter().map(|it| it.flow)), program.map(|of| of.1));
        assert!(decoded[10].takes_probe && !decoded[7].takes_probe);
        let found = mentions(0x1000, &code, &[0x1100, 0x2010, 0x2020], false);
        let found = Vec::from_iter(found.iter().map(|it| (it.at, it.target)));
        assert_eq!(found, [(0x1000, 0x1100), (0x1020, 0x2010)]);
    }
}
