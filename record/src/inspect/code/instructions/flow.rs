//! What the decoders of both architectures produce.

use std::ops::Range;

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Return,
    Call(u64),
    /// Conditional or not.
    Jump(u64),
    /// To an address that it has just added up from a table of distances: a case of a `switch`.
    Switch,
    /// Through the table of addresses here, which holds either cases or functions.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    JumpThrough(u64),
    /// Any other jump, or bytes that are no instruction.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub bytes: Range<u64>,
    pub flow: Flow,
    /// The kernel leaves a probe out, without an error, on an instruction that it cannot step over.
    pub takes_probe: bool,
}

/// Bytes of code that may stand for an address. They were found without decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mention {
    pub at: u64,
    pub target: u64,
    /// It counts only if it turns out to be a jump, because it often matches by chance.
    pub is_short: bool,
}
