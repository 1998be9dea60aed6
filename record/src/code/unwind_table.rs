//! One binary's `.eh_frame`, applied by framehop.
//!
//! The table works on the file's own addresses, so every process that maps the file shares it and
//! its cache. framehop guesses along frame pointers, silently, where the table has no entry: so it
//! is asked only about addresses that have one.

use std::cell::RefCell;
use std::ops::Range;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder, UnwinderNative,
};
use gimli::{BaseAddresses, CieOrFde, LittleEndian, UnwindSection};
use rustc_hash::FxHashMap;

use super::elf::EhFrame;

/// The registers of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// aarch64 only.
    pub link: u64,
    /// `ip` follows a call.
    pub is_return: bool,
}

/// How a frame leads to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// By the table, from the stack pointer.
    StackPointer,
    /// By the table, which says that the frame pointer points at the caller's.
    FramePointer,
    /// It is the return from a signal handler.
    Signal,
    /// It has no caller.
    Root,
    /// The table does not say.
    Unknown,
}

pub enum Step {
    Caller(Cursor),
    Root,
    /// The answer lies in memory that is not at hand.
    OutOfMemory,
    Failed,
}

struct Function {
    range: Range<u64>,
    is_signal_return: bool,
}

pub struct UnwindTable {
    unwinder: UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>,
    functions: Vec<Function>,
    cache: RefCell<CacheNative<MayAllocateDuringUnwind>>,
    rules: RefCell<FxHashMap<u64, Rule>>,
}

impl UnwindTable {
    pub fn new(eh_frame: EhFrame) -> Option<Self> {
        let functions = list_functions(&eh_frame);
        let code = functions.first()?.range.start..functions.last()?.range.end;
        let end = eh_frame.address.checked_add(eh_frame.bytes.len() as u64)?;
        // framehop counts from a base in 32 bits, and gives up on an entry below the base.
        let base = code.start.saturating_sub(code.start & u64::from(u32::MAX));
        let sections = ExplicitModuleSectionInfo {
            base_svma: base,
            eh_frame_svma: Some(eh_frame.address..end),
            eh_frame: Some(eh_frame.bytes),
            ..Default::default()
        };
        let mut unwinder = UnwinderNative::new();
        unwinder.add_module(Module::new(String::new(), code, base, sections));
        Some(Self { unwinder, functions, cache: RefCell::default(), rules: RefCell::default() })
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).map(|function| function.range.clone())
    }

    pub fn rule(&self, address: u64) -> Rule {
        *self.rules.borrow_mut().entry(address).or_insert_with(|| match self.find(address) {
            None => Rule::Unknown,
            Some(Function { is_signal_return: true, .. }) => Rule::Signal,
            Some(_) => self.try_out(address),
        })
    }

    /// `address` is the one to look up: for a return address, one less.
    pub fn step(
        &self,
        address: u64,
        at: &Cursor,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let frame = match at.is_return {
            true => FrameAddress::from_return_address(address.wrapping_add(1)),
            false => Some(FrameAddress::from_instruction_pointer(address)),
        };
        let Some(frame) = frame else { return Step::Failed };
        // A failed read can make framehop cache its guess for this address, so none fails.
        let mut out_of_memory = false;
        let mut read = |address: u64| {
            Ok(read(address).unwrap_or_else(|| {
                // An epilogue's table may still point at a register that has been popped.
                out_of_memory |= at.is_return || address >= at.sp;
                at.fp | u64::from(out_of_memory)
            }))
        };
        let mut registers = to_native(at);
        let cache = &mut self.cache.borrow_mut();
        match self.unwinder.unwind_frame(frame, &mut registers, cache, &mut read) {
            _ if out_of_memory => Step::OutOfMemory,
            Ok(Some(ip)) => Step::Caller(from_native(ip, &registers)),
            Ok(None) => Step::Root,
            Err(_) => Step::Failed,
        }
    }

    /// Learns the rule from a make-believe stack on which every word holds its own address.
    fn try_out(&self, address: u64) -> Rule {
        let (sp, fp) = (1 << 32, 1 << 40);
        let cursor = Cursor { ip: address, sp, fp, link: 1, is_return: true };
        match self.step(address, &cursor, |address| Some(address + 1)) {
            Step::Root => Rule::Root,
            Step::Caller(caller) if caller.ip == fp + 9 => Rule::FramePointer,
            _ => Rule::StackPointer,
        }
    }

    fn find(&self, address: u64) -> Option<&Function> {
        let before = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..before].last().filter(|function| address < function.range.end)
    }
}

fn list_functions(eh_frame: &EhFrame) -> Vec<Function> {
    let mut section = gimli::EhFrame::new(&eh_frame.bytes, LittleEndian);
    section.set_address_size(8);
    let bases = BaseAddresses::default().set_eh_frame(eh_frame.address);
    let mut entries = section.entries(&bases);
    let mut functions = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(gimli::EhFrame::cie_from_offset)
        {
            let range = entry.initial_address()..entry.end_address();
            functions.push(Function { range, is_signal_return: entry.is_signal_trampoline() });
        }
    }
    functions.retain(|function| !function.range.is_empty());
    functions.sort_unstable_by_key(|function| function.range.start);
    functions
}

#[cfg(target_arch = "x86_64")]
fn to_native(cursor: &Cursor) -> UnwindRegsNative {
    UnwindRegsNative::new(cursor.ip, cursor.sp, cursor.fp)
}

#[cfg(target_arch = "x86_64")]
fn from_native(ip: u64, registers: &UnwindRegsNative) -> Cursor {
    Cursor { ip, sp: registers.sp(), fp: registers.bp(), link: 0, is_return: true }
}

#[cfg(target_arch = "aarch64")]
fn to_native(cursor: &Cursor) -> UnwindRegsNative {
    UnwindRegsNative::new(cursor.link, cursor.sp, cursor.fp)
}

#[cfg(target_arch = "aarch64")]
fn from_native(ip: u64, registers: &UnwindRegsNative) -> Cursor {
    Cursor { ip, sp: registers.sp(), fp: registers.fp(), link: registers.lr(), is_return: true }
}
