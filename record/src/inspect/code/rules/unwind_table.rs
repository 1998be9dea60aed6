//! One binary's `.eh_frame` or `.debug_frame`.
//!
//! The table works on the file's own addresses, so every process that maps the file shares it.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, Vendor,
};

use super::frame_rule::registers::{FP, PRESERVED};
use super::frame_rule::{Cfa, FrameRule, Rule, Saved};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const VENDOR: Vendor =
    if cfg!(target_arch = "aarch64") { Vendor::AArch64 } else { Vendor::Default };

pub struct FrameSection {
    pub bytes: Vec<u8>,
    /// Where `.eh_frame` is loaded. `.debug_frame` is not.
    pub address: Option<u64>,
}

struct Function {
    range: Range<u64>,
    /// Where its entry starts in the section.
    entry_at: usize,
}

pub struct UnwindTable {
    section: FrameSection,
    functions: Vec<Function>,
}

impl UnwindTable {
    pub fn new(section: FrameSection) -> Self {
        let mut functions = match section.address {
            Some(_) => list_functions(&section.eh_frame(), &section.bases()),
            None => list_functions(&section.debug_frame(), &section.bases()),
        };
        // A linker leaves the entries of the functions that it drops at address 0.
        functions.retain(|function| !function.range.is_empty() && function.range.start != 0);
        functions.sort_unstable_by_key(|function| function.range.start);
        Self { section, functions }
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).map(|function| function.range.clone())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let (entry_at, section) = (self.find(address)?.entry_at, &self.section);
        let rule = match section.address {
            Some(_) => section.rule(&section.eh_frame(), entry_at, address),
            None => section.rule(&section.debug_frame(), entry_at, address),
        };
        Some(rule.unwrap_or(Rule::Unknown))
    }

    fn find(&self, address: u64) -> Option<&Function> {
        let before = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..before].last().filter(|function| address < function.range.end)
    }
}

impl FrameSection {
    fn eh_frame(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn debug_frame(&self) -> DebugFrame<Bytes<'_>> {
        let mut section = DebugFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address.unwrap_or(0))
    }

    fn rule<'a, Section: UnwindSection<Bytes<'a>>>(
        &self,
        section: &Section,
        entry_at: usize,
        address: u64,
    ) -> Option<Rule> {
        let bases = self.bases();
        let entry =
            section.fde_from_offset(&bases, entry_at.into(), Section::cie_from_offset).ok()?;
        if entry.is_signal_trampoline() {
            return Some(Rule::Signal);
        }
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, &bases, &mut context, address).ok()?;
        let code = |of: UnwindExpression<usize>| {
            Some(Box::from(self.bytes.get(of.offset..of.offset.checked_add(of.length)?)?))
        };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Saved::Unchanged,
            Some(RegisterRule::Offset(offset)) => Saved::At(offset),
            Some(RegisterRule::Expression(of)) => code(of).map_or(Saved::Lost, Saved::AtExpression),
            Some(_) => Saved::Lost,
        };
        let return_address = entry.cie().return_address_register();
        if row.register(return_address) == Some(RegisterRule::Undefined) {
            return Some(Rule::Root);
        }
        Some(Rule::Table(FrameRule {
            cfa: match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset(register, offset),
                CfaRule::Expression(of) => Cfa::Expression(code(of)?),
            },
            return_address: saved(return_address),
            fp: saved(FP),
            preserved: PRESERVED.map(saved),
        }))
    }
}

fn list_functions<'a, Section: UnwindSection<Bytes<'a>>>(
    section: &Section,
    bases: &BaseAddresses,
) -> Vec<Function> {
    let mut entries = section.entries(bases);
    let mut functions = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(Section::cie_from_offset)
        {
            let range = entry.initial_address()..entry.end_address();
            functions.push(Function { range, entry_at: entry.offset() });
        }
    }
    functions
}
