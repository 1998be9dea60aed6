//! Where a stack keeps its return addresses. With that, a capture tells callers apart without a copy.

pub const MAX_RETURNS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct ReturnSlot {
    /// Above the stack pointer.
    word: u16,
    /// The address, folded as `fingerprint` in `callers.h` does it.
    value: u16,
}

/// Those of the innermost callers, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnSlots {
    pub slots: [ReturnSlot; MAX_RETURNS],
    pub count: u8,
    /// The stack has no other caller.
    pub is_whole: bool,
}

impl Default for ReturnSlots {
    fn default() -> Self {
        Self { slots: [ReturnSlot::default(); MAX_RETURNS], count: 0, is_whole: true }
    }
}

impl ReturnSlots {
    /// `frames` has each frame's stack pointer and code address, from the leaf. `memory` is the
    /// stack from the leaf's stack pointer up.
    pub fn find(frames: impl IntoIterator<Item = (u64, u64)>, memory: &[u8]) -> Self {
        let (mut found, mut frames) = (Self::default(), frames.into_iter());
        let Some((base, _)) = frames.next() else { return found };
        let (words, mut callee) = (memory.as_chunks().0, 0);
        for (depth, (sp, address)) in frames.enumerate() {
            let Some(caller) = sp.checked_sub(base).and_then(|of| u16::try_from(of / 8).ok())
            else {
                return Self { is_whole: false, ..found };
            };
            let mut frame = std::mem::replace(&mut callee, caller)..caller;
            // Pointer authentication changes the top bits.
            let holds = |word: &u16| {
                let held = words.get(usize::from(*word));
                held.is_some_and(|held| u64::from_le_bytes(*held) as u32 == address as u32)
            };
            // x86-64 keeps it at the top of a frame. A leaf on aarch64 keeps it in a register.
            let word = match cfg!(target_arch = "x86_64") {
                true => frame.next_back().filter(holds),
                false => frame.find(holds),
            };
            let Some(word) = word else {
                found.is_whole &= depth == 0 && cfg!(target_arch = "aarch64");
                continue;
            };
            let Some(slot) = found.slots.get_mut(usize::from(found.count)) else {
                return Self { is_whole: false, ..found };
            };
            *slot = ReturnSlot { word, value: (address ^ address >> 16) as u16 };
            found.count += 1;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_lie_on_the_stack_are_checked() {
        let mut words = [0u64; 400];
        (words[1], words[299]) = (0x40_1234, 0x40_5678);
        let memory = words.map(u64::to_le_bytes).concat();
        let frames = [(0, 1), (2, 0x40_1234), (9, 0x40_9999), (300, 0x40_5678), (900, 2)];
        let found = ReturnSlots::find(frames.map(|(word, to)| (0x7000 + 8 * word, to)), &memory);
        let slots = [(1, 0x1274), (299, 0x5638)].map(|(word, value)| ReturnSlot { word, value });
        assert_eq!((found.count, &found.slots[..2], found.is_whole), (2, &slots[..], false));
    }
}
