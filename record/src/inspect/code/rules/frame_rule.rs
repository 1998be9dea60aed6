//! The rule for one place in the code, and how it is applied to a stack.

use gimli::{EndianSlice, EvaluationResult, Expression, LittleEndian, Register, Value};

#[cfg(target_arch = "x86_64")]
pub mod registers {
    use gimli::{Register, X86_64};
    pub const IP: Register = X86_64::RA;
    pub const SP: Register = X86_64::RSP;
    pub const FP: Register = X86_64::RBP;
    /// The others that a function preserves. Hand-written code may keep its frame in one.
    pub const PRESERVED: [Register; 5] =
        [X86_64::RBX, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
}

#[cfg(target_arch = "aarch64")]
pub mod registers {
    use gimli::{AArch64, Register};
    pub const IP: Register = AArch64::PC;
    pub const SP: Register = AArch64::SP;
    pub const FP: Register = AArch64::X29;
    pub const PRESERVED: [Register; 4] = [AArch64::X19, AArch64::X20, AArch64::X21, AArch64::X22];
}

use registers::{FP, IP, PRESERVED, SP};

const MAX_EXPRESSION_STEPS: u32 = 64;

/// The registers of one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub ip: u64,
    pub sp: u64,
    /// `/proc` does not tell it.
    pub fp: Option<u64>,
    /// aarch64 only, and only in a frame that was interrupted.
    pub link: Option<u64>,
    /// `ip` follows a call.
    pub is_return: bool,
    /// Where callees have put each of the `PRESERVED` registers, or 0.
    pub saved_at: [u64; PRESERVED.len()],
}

/// What is known about the frame of some code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    Table(FrameRule),
    /// Read from the machine code, so its result is to be checked.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Inferred(FrameRule),
    /// A runtime's code, which keeps frame pointers by convention.
    FramePointer,
    /// It is the return from a signal handler.
    Signal,
    /// It has no caller.
    Root,
    Unknown,
}

/// Finds the canonical frame address (CFA), which is the caller's stack pointer, and from there
/// the caller's other registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameRule {
    pub cfa: Cfa,
    pub return_address: Saved,
    pub fp: Saved,
    pub preserved: [Saved; PRESERVED.len()],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cfa {
    Offset(Register, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// So far from the CFA.
    At(i64),
    AtExpression(Box<[u8]>),
    #[default]
    Lost,
}

/// Why there is no step to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Root,
    /// It takes the memory at this address, which is not at hand.
    NeedsMemory(u64),
    NeedsFramePointer,
    Failed,
}

impl Rule {
    /// Whether the frame pointer points at the caller's, with the return address behind it. In
    /// other code it may still be a distant caller's, and would skip frames.
    #[inline]
    pub fn keeps_frame_pointer(&self) -> bool {
        match self {
            Self::Table(rule) | Self::Inferred(rule) => matches!(
                (&rule.cfa, &rule.return_address),
                (&Cfa::Offset(FP, frame), &Saved::At(slot)) if frame.wrapping_add(slot) == 8
            ),
            _ => *self == Self::FramePointer,
        }
    }
}

impl FrameRule {
    #[inline]
    pub fn caller(&self, at: &Cursor, read: impl Fn(u64) -> Option<u64>) -> Result<Cursor, Step> {
        let frame = Frame { at, read };
        let cfa = match &self.cfa {
            Cfa::Offset(base, offset) => frame.register(*base)?.wrapping_add_signed(*offset),
            Cfa::Expression(code) => frame.evaluate(code, None)?,
        };
        let slot = |saved: &Saved| match saved {
            Saved::At(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            Saved::AtExpression(code) => frame.evaluate(code, Some(cfa)),
            Saved::Unchanged | Saved::Lost => Err(Step::Failed),
        };
        // An epilogue's table may still point at a register that has been popped.
        let is_popped = |slot: u64| !at.is_return && slot < at.sp;
        let ip = match &self.return_address {
            Saved::Unchanged => at.link.ok_or(Step::Failed)?,
            saved => frame.load(slot(saved)?)?,
        };
        let fp = match (&self.fp, slot(&self.fp)) {
            (Saved::Unchanged, _) => at.fp,
            (_, Ok(slot)) if is_popped(slot) => at.fp,
            (_, Ok(slot)) => Some(frame.load(slot)?),
            (_, Err(_)) => None,
        };
        let saved_at = std::array::from_fn(|index| match &self.preserved[index] {
            Saved::Unchanged => at.saved_at[index],
            saved => slot(saved).ok().filter(|&slot| !is_popped(slot)).unwrap_or(0),
        });
        match ip {
            0 => Err(Step::Root),
            _ if at.is_return && cfa == at.sp => Err(Step::Failed),
            _ => Ok(Cursor { ip, sp: cfa, fp, link: None, is_return: true, saved_at }),
        }
    }
}

struct Frame<'a, Read> {
    at: &'a Cursor,
    read: Read,
}

impl<Read: Fn(u64) -> Option<u64>> Frame<'_, Read> {
    #[inline]
    fn load(&self, address: u64) -> Result<u64, Step> {
        (self.read)(address).ok_or(Step::NeedsMemory(address))
    }

    #[inline]
    fn register(&self, register: Register) -> Result<u64, Step> {
        match register {
            SP => Ok(self.at.sp),
            FP => self.at.fp.ok_or(Step::NeedsFramePointer),
            IP => Ok(self.at.ip),
            _ => {
                let index = PRESERVED.iter().position(|&other| other == register);
                let slot = index.map(|index| self.at.saved_at[index]).filter(|&slot| slot != 0);
                self.load(slot.ok_or(Step::Failed)?)
            }
        }
    }

    fn evaluate(&self, code: &[u8], cfa: Option<u64>) -> Result<u64, Step> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                Ok(EvaluationResult::RequiresMemory { address, size: 8, .. }) => {
                    evaluation.resume_with_memory(Value::Generic(self.load(address)?))
                }
                _ => return Err(Step::Failed),
            };
        }
        match evaluation.as_result() {
            [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
            _ => Err(Step::Failed),
        }
    }
}
