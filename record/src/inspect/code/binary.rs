//! One file of code, and what has been read from it so far.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use offtrace_format::{CodeRange, Module, ModuleKind, Text, Tid};
use rustc_hash::FxHashMap;

use super::call::Call;
use super::elf::{Elf, SymbolKind};
use super::open::Identity;
use super::rules::{self, Rule, UnwindTable};
use super::symbol_table::SymbolTable;
use super::{extra_symbols, go_symbols, ready_to_run};
use crate::base::raw::{MappedFile, Stamp};
use crate::inspect::runtime::language::LoadedRuntime;

/// Never reused within a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinaryId(pub u64);

#[derive(Default)]
struct Symbols {
    own: OnceCell<SymbolTable>,
    extra: OnceCell<SymbolTable>,
}

/// All offsets are file offsets.
pub struct Binary {
    pub id: BinaryId,
    kind: ModuleKind,
    path: Text,
    elf: Option<Elf>,
    /// A .NET assembly.
    assembly: Option<File>,
    is_missing: bool,
    /// `perf inject --jit` has made it of one compiled function, which is also its entry point.
    is_injected: bool,
    /// For a file that is missing, from an imported recording.
    pub stated_build_id: Vec<u8>,
    /// The root of a process that maps it.
    root: String,
    functions: Symbols,
    variables: Symbols,
    eh_frame: OnceCell<Option<UnwindTable>>,
    debug_frame: OnceCell<Option<UnwindTable>>,
    rules: RefCell<FxHashMap<(u64, bool), Rc<Rule>>>,
    runtimes: OnceCell<Vec<LoadedRuntime>>,
    calls: RefCell<FxHashMap<u64, Option<Call>>>,
}

impl Binary {
    pub fn new(id: BinaryId, kind: ModuleKind, path: Text, file: Option<File>, by: Tid) -> Self {
        let is_missing = kind == ModuleKind::File && file.is_none();
        let (assembly, file) =
            if path.as_bytes().ends_with(b".dll") { (file, None) } else { (None, file) };
        let (mut elf, root) = (file.and_then(Elf::open), format!("/proc/{by}/root"));
        let name = path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is_injected = name.starts_with(b"jitted-") && name.ends_with(b".so");
        if is_injected {
            // There is one for each function, which may be more than there are descriptors.
            elf.iter_mut().for_each(Elf::move_to_memory);
        }
        let (functions, variables, eh_frame, debug_frame, rules, calls, runtimes) =
            Default::default();
        Self {
            id,
            kind,
            path,
            elf,
            assembly,
            is_missing,
            is_injected,
            stated_build_id: Vec::new(),
            root,
            functions,
            variables,
            eh_frame,
            debug_frame,
            rules,
            calls,
            runtimes,
        }
    }

    pub fn identity(&self) -> Option<Identity> {
        self.elf.as_ref().map(|elf| elf.identity)
    }

    /// That of its file. The vDSO has none.
    pub fn device(&self) -> Option<u64> {
        Some(self.identity().filter(|_| self.path.as_bytes().starts_with(b"/"))?.device)
    }

    pub fn close(&mut self, mapped: &MappedFile, by: &Stamp) {
        self.elf.iter_mut().for_each(|elf| elf.close(mapped, by));
        self.assembly = None;
    }

    /// Whatever else is executed was written by a runtime, which may name it in a map.
    pub fn is_elf(&self) -> bool {
        self.elf.is_some()
    }

    pub fn is_injected(&self) -> bool {
        self.is_injected
    }

    pub fn module(&self) -> Module {
        let identity = self.elf.as_ref().map(|elf| (elf.build_id.clone(), elf.segments.clone()));
        let (build_id, code) =
            identity.unwrap_or_else(|| (self.stated_build_id.clone(), Vec::new()));
        Module { kind: self.kind, path: self.path.clone(), build_id, code }
    }

    /// There was a file, but it was gone, replaced or forbidden.
    pub fn is_unreadable(&self) -> bool {
        self.is_missing
    }

    /// The extent and name of the symbol that covers `offset`.
    pub fn symbol(&self, offset: u64) -> Option<(Range<u64>, &[u8])> {
        if let Some(assembly) = &self.assembly {
            return self
                .functions
                .own
                .get_or_init(|| ready_to_run::symbols(assembly).unwrap_or_default())
                .find(offset);
        }
        let elf = self.elf.as_ref()?;
        let address = elf.address_of(offset)?;
        let (range, name) = self.find(SymbolKind::Function, address)?;
        let start = offset.checked_sub(address - range.start)?;
        Some((start..start.saturating_add(range.end - range.start), name))
    }

    /// The address in the file's tables of what lies `distance` after the start of a mapping of the
    /// bytes `mapped`, if that is in `.data` or `.bss`.
    #[inline]
    pub fn data_address(&self, mapped: Range<u64>, distance: u64) -> Option<u64> {
        let elf = self.elf.as_ref()?;
        let start = self.own_address(mapped)?;
        start.checked_add(distance).filter(|at| elf.writable.iter().any(|data| data.contains(at)))
    }

    /// The variable that covers a [`data_address`](Self::data_address), and how far into it that is.
    pub fn variable(&self, address: u64) -> Option<(&[u8], u64)> {
        self.find(SymbolKind::Variable, address).map(|(range, name)| (name, address - range.start))
    }

    fn find(&self, kind: SymbolKind, address: u64) -> Option<(Range<u64>, &[u8])> {
        let elf = self.elf.as_ref()?;
        let symbols = if kind == SymbolKind::Function { &self.functions } else { &self.variables };
        symbols.own.get_or_init(|| elf.symbols(kind)).find(address).or_else(|| {
            let find = || {
                let is_go = elf.is_go() && kind == SymbolKind::Function;
                let found = extra_symbols::find(elf, self.path.as_bytes(), &self.root, kind);
                found.or_else(|| is_go.then(|| go_symbols::read(elf))?).unwrap_or_default()
            };
            (!elf.has_all_symbols).then(|| symbols.extra.get_or_init(find))?.find(address)
        })
    }

    /// The extent of the function that covers `offset`, even in a stripped file.
    pub fn function(&self, offset: u64) -> Option<Range<u64>> {
        let described = self.in_tables(offset, |table, address| {
            let range = table.function(address)?;
            Some(
                offset.checked_sub(address - range.start)?
                    ..offset.checked_add(range.end - address)?,
            )
        });
        described.or_else(|| Some(self.symbol(offset)?.0))
    }

    /// How the frame of the code at `offset` leads to its caller.
    #[inline]
    pub fn rule(&self, offset: u64, is_return: bool) -> Rc<Rule> {
        // All of a runtime's code has one rule.
        let place = if self.is_elf() { (offset, is_return) } else { (0, false) };
        self.rules.borrow_mut().entry(place).or_insert_with(|| self.find_rule(place).into()).clone()
    }

    fn find_rule(&self, (offset, is_return): (u64, bool)) -> Rule {
        let Some(elf) = &self.elf else {
            return if self.is_missing { Rule::Unknown } else { Rule::FramePointer };
        };
        let inside = offset.saturating_sub(is_return.into());
        if self.code(offset).is_some_and(rules::is_signal_return) {
            return Rule::Signal;
        } else if let Some(rule) = self.in_tables(inside, UnwindTable::rule) {
            return rule;
        } else if self.is_injected {
            return Rule::FramePointer;
        } else if elf.is_entry_stub(inside) {
            return Rule::Root;
        }
        match self.symbol(inside) {
            Some((_, name)) if elf.is_go() && name.contains(&b'.') => Rule::FramePointer,
            // V8 compiles these ahead of time, to the conventions of its JIT code.
            Some((_, name)) if name.starts_with(b"Builtins_") => Rule::FramePointer,
            #[cfg(target_arch = "x86_64")]
            symbol if elf.is_64_bit => {
                let read = |at: u64, bytes: u64| {
                    elf.read(
                        at.min(elf.identity.size)..at.saturating_add(bytes).min(elf.identity.size),
                    )
                };
                rules::infer((offset, is_return), symbol.map(|(range, _)| range.start), read)
            }
            _ => Rule::Unknown,
        }
    }

    pub fn call_before(&self, offset: u64) -> Option<Call> {
        let read = || Call::ending(self.code(offset.checked_sub(7)?)?, offset);
        self.is_elf().then(|| *self.calls.borrow_mut().entry(offset).or_insert_with(read))?
    }

    /// Machine code.
    pub fn code<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.elf.as_ref()?.read(offset..offset.checked_add(N as u64)?)?.try_into().ok()
    }

    fn in_tables<T>(
        &self,
        offset: u64,
        find: impl Fn(&UnwindTable, u64) -> Option<T>,
    ) -> Option<T> {
        let elf = self.elf.as_ref().filter(|elf| elf.is_64_bit)?;
        let address = elf.address_of(offset)?;
        let eh_frame = self.eh_frame.get_or_init(|| elf.eh_frame().map(UnwindTable::new));
        eh_frame.as_ref().and_then(|table| find(table, address)).or_else(|| {
            let read = || elf.debug_frame().map(UnwindTable::new);
            find(self.debug_frame.get_or_init(read).as_ref()?, address)
        })
    }

    /// The runtimes that it contains, where its bytes `mapped` lie at `start`.
    pub fn runtimes(&self, mapped: Range<u64>, start: u64) -> Vec<LoadedRuntime> {
        // V8 maps a part of its code a second time, with no data behind it.
        let is_loaded = |elf: &&Elf| elf.segments.iter().any(|code| mapped.contains(&code.offset));
        let Some((elf, own_start)) =
            self.elf.as_ref().filter(is_loaded).zip(self.own_address(mapped.clone()))
        else {
            return Vec::new();
        };
        let is_program = || memchr::memmem::find(self.path.as_bytes(), b".so").is_none();
        let all = self.runtimes.get_or_init(|| elf.runtimes(self.id.0, is_program()));
        all.iter().map(|runtime| runtime.loaded_at(start.wrapping_sub(own_start))).collect()
    }

    /// What its tables call the start of a mapping of its code.
    #[inline]
    fn own_address(&self, mapped: Range<u64>) -> Option<u64> {
        let code = self.elf.as_ref()?.segments.iter().find(|code| {
            code.offset < mapped.end && mapped.start < code.offset.saturating_add(code.size)
        })?;
        Some(code.address.wrapping_sub(code.offset).wrapping_add(mapped.start))
    }

    /// The file offset of the code that is loaded at `distance` from the file's start.
    pub fn code_offset(&self, distance: Range<u64>) -> Option<u64> {
        let elf = self.elf.as_ref()?;
        let (start, end) =
            (elf.base.checked_add(distance.start)?, elf.base.checked_add(distance.end)?);
        let is_covered = |code: &&CodeRange| {
            code.address < end && start < code.address.saturating_add(code.size)
        };
        let code = elf.segments.iter().find(is_covered)?;
        Some(start.wrapping_sub(code.address).wrapping_add(code.offset))
    }
}
