//! One file of code, and what has been read from it so far.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use offtrace_format::{Module, ModuleKind, Text, Tid};

use super::elf::{Elf, SymbolKind};
use super::extra_symbols;
use super::open::Identity;
use super::symbol_table::SymbolTable;
use super::unwind_table::{Cursor, Rule, Step, UnwindTable};
use crate::raw::{MappedFile, Stamp};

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
    is_missing: bool,
    /// For a file that is missing, from an imported recording.
    pub stated_build_id: Vec<u8>,
    /// The root of a process that maps it.
    root: String,
    functions: Symbols,
    variables: Symbols,
    unwind_table: OnceCell<Option<UnwindTable>>,
}

impl Binary {
    pub fn new(id: BinaryId, kind: ModuleKind, path: Text, file: Option<File>, by: Tid) -> Self {
        let is_missing = kind == ModuleKind::File && file.is_none();
        let (elf, root) = (file.and_then(Elf::open), format!("/proc/{by}/root"));
        let (functions, variables, unwind_table) = Default::default();
        Self {
            id,
            kind,
            path,
            elf,
            is_missing,
            stated_build_id: Vec::new(),
            root,
            functions,
            variables,
            unwind_table,
        }
    }

    pub fn identity(&self) -> Option<Identity> {
        self.elf.as_ref().map(|elf| elf.identity)
    }

    pub fn close(&mut self, mapped: &MappedFile, by: &Stamp) {
        self.elf.iter_mut().for_each(|elf| elf.close(mapped, by));
    }

    /// Whatever else is executed was written by a runtime, which may name it in a map.
    pub fn is_elf(&self) -> bool {
        self.elf.is_some()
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
        let code = elf.segments.iter().find(|code| {
            code.offset < mapped.end && mapped.start < code.offset.saturating_add(code.size)
        })?;
        let start = code.address.wrapping_sub(code.offset).wrapping_add(mapped.start);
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
            let find = || extra_symbols::find(elf, self.path.as_bytes(), &self.root, kind);
            (!elf.has_all_symbols).then(|| symbols.extra.get_or_init(find))?.find(address)
        })
    }

    /// The extent of the function that covers `offset`, even in a stripped file.
    pub fn function(&self, offset: u64) -> Option<Range<u64>> {
        let described = self.table_at(offset).and_then(|(table, address)| {
            let range = table.function(address)?;
            Some(
                offset.checked_sub(address - range.start)?
                    ..offset.checked_add(range.end - address)?,
            )
        });
        described.or_else(|| Some(self.symbol(offset)?.0))
    }

    /// How the frame of the code at `offset` leads to its caller.
    pub fn rule(&self, offset: u64) -> Rule {
        let rule = self.table_at(offset).map_or(Rule::Unknown, |(table, at)| table.rule(at));
        let is_entry = || self.elf.as_ref().is_some_and(|elf| elf.is_entry_stub(offset));
        if rule == Rule::Unknown && is_entry() { Rule::Root } else { rule }
    }

    /// Applies the file's unwind table to `cursor`, whose code is at `offset`.
    pub fn step(&self, offset: u64, cursor: &Cursor, read: impl FnMut(u64) -> Option<u64>) -> Step {
        self.table_at(offset).map_or(Step::Failed, |(table, at)| table.step(at, cursor, read))
    }

    /// Machine code.
    pub fn code<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.elf.as_ref()?.read(offset..offset.checked_add(N as u64)?)?.try_into().ok()
    }

    fn table_at(&self, offset: u64) -> Option<(&UnwindTable, u64)> {
        let elf = self.elf.as_ref()?;
        let table = self.unwind_table.get_or_init(|| UnwindTable::new(elf.eh_frame()?));
        Some((table.as_ref()?, elf.address_of(offset)?))
    }
}
