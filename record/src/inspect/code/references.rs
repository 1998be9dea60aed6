//! Finds all that leads to an address within one binary: calls, jumps and pointers.

use std::ops::Range;

use memchr::memmem;

use super::elf::Elf;
use super::instructions::{self, Flow, Instruction};

/// A binary's code, and the extent of the function that covers an address.
pub struct Disassembler<'a> {
    pub elf: &'a Elf,
    pub function_at: &'a dyn Fn(u64) -> Option<Range<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    Call {
        returns_to: u64,
    },
    Jump {
        from: u64,
    },
    /// A pointer, an export, or code that cannot be decoded.
    Other,
}

impl Disassembler<'_> {
    pub fn decode(&self, code: &Range<u64>) -> Option<Vec<Instruction>> {
        let bytes = self.elf.loaded_bytes(code.start, code.end - code.start)?;
        Some(instructions::decode(code.start, &bytes))
    }

    /// Where it is in doubt, there is a reference too many.
    pub fn references(&self, mut targets: Vec<u64>) -> Vec<Reference> {
        targets.sort_unstable();
        let (mut found, mut decoded) = (Vec::new(), (0..0, Vec::new()));
        for (segment, is_code) in self.elf.loaded_segments() {
            let Some(bytes) = self.elf.loaded_bytes(segment.address, segment.size) else {
                return vec![Reference::Other];
            };
            // Relocations and `.dynsym` are loaded too.
            let is_held = |target: &u64| memmem::find(&bytes, &target.to_le_bytes()).is_some();
            found.extend(targets.iter().any(is_held).then_some(Reference::Other));
            if !is_code {
                continue;
            }
            let is_fixed = self.elf.base != 0;
            for mention in instructions::mentions(segment.address, &bytes, &targets, is_fixed) {
                if !decoded.0.contains(&mention.at) {
                    let function = (self.function_at)(mention.at).unwrap_or(0..0);
                    decoded = (function.clone(), self.decode(&function).unwrap_or_default());
                }
                let around = decoded.1.iter().find(|it| it.bytes.contains(&mention.at));
                found.extend(match around.map(|it| (it.flow, &it.bytes)) {
                    Some((Flow::Call(target), bytes)) if target == mention.target => {
                        Some(Reference::Call { returns_to: bytes.end })
                    }
                    Some((Flow::Jump(target), bytes)) if target == mention.target => {
                        Some(Reference::Jump { from: bytes.start })
                    }
                    Some(_) if mention.is_short => None,
                    _ => Some(Reference::Other),
                });
            }
        }
        found
    }
}
