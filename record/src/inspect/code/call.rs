//! Recognizes the call instruction that confirms a return address.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// To this offset in the same binary.
    Direct(u64),
    Indirect,
}

impl Call {
    /// The call that `code` ends with, if there is one. It ends at the offset `end`.
    #[cfg(target_arch = "x86_64")]
    pub fn ending(code: [u8; 7], end: u64) -> Option<Self> {
        if let [.., 0xe8, a, b, c, d] = code {
            let distance = i32::from_le_bytes([a, b, c, d]);
            return Some(Self::Direct(end.wrapping_add_signed(distance.into())));
        }
        // ff /2, in each length that its operand can give it.
        let is_indirect =
            |length: &usize| code[7 - length] == 0xff && code[8 - length] & 0x38 == 0x10;
        [2, 3, 4, 6, 7].iter().any(is_indirect).then_some(Self::Indirect)
    }

    #[cfg(target_arch = "aarch64")]
    pub fn ending([.., a, b, c, d]: [u8; 7], end: u64) -> Option<Self> {
        let instruction = u32::from_le_bytes([a, b, c, d]);
        if instruction >> 26 == 0b10_0101 {
            let distance = (instruction << 6).cast_signed() >> 4;
            return Some(Self::Direct((end - 4).wrapping_add_signed(distance.into())));
        }
        // blr, with or without pointer authentication.
        (instruction & 0xfeff_f000 == 0xd63f_0000).then_some(Self::Indirect)
    }
}
