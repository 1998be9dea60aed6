//! Finds the places in one binary that a probe stands for, and judges whether they are safe
//! and see every call.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use offtrace_format::Text;

use super::demangle::{demangle, original};
use super::elf::{Elf, SymbolKind};
use super::hazard::Hazard;
use super::inlining::{DebugInfo, DwarfName};
use super::instructions::Flow;
use super::open::{Inode, Located};
use super::references::Disassembler;
use super::rules::UnwindTable;
use super::symbol_table::{SymbolTable, is_alias};
use super::{exits, extra_symbols, go_symbols, usdt};
use crate::base::raw::{MappedFile, Stamp};
use crate::base::span::Point;

/// Where the kernel is to put a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProbePoint {
    /// In the file.
    pub offset: u64,
    /// The file offset of a counter that the kernel raises meanwhile.
    pub semaphore: Option<u64>,
}

pub struct ProbedFile {
    pub file: File,
    pub path: Text,
    pub inode: Inode,
    elf: Elf,
    /// Where its debug file is looked for.
    root: String,
    functions: OnceCell<[SymbolTable; 2]>,
    debug_info: OnceCell<Option<DebugInfo>>,
}

impl ProbedFile {
    /// `None` unless it is a 64-bit ELF file.
    pub fn new(file: File, path: Text, root: String) -> Option<Self> {
        let elf = Elf::open(file.try_clone().ok()?).filter(|elf| elf.is_64_bit)?;
        let (inode, (functions, debug_info)) = (Inode::of(&file)?, Default::default());
        Some(Self { file, path, inode, elf, root, functions, debug_info })
    }

    pub fn mapped(mapped: &MappedFile, by: &Stamp) -> Option<Self> {
        let file = Located::find(mapped, by)?.open()?;
        Self::new(file, mapped.path.clone(), format!("/proc/{}/root", by.tid))
    }

    pub fn is_go(&self) -> bool {
        self.elf.is_go()
    }

    pub fn is_system_library(&self) -> bool {
        is_system_library(
            self.path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default(),
        )
    }

    /// Empty if the file does not have the probe.
    pub fn places(&self, point: &Point) -> Result<Vec<ProbePoint>, Hazard> {
        let places = match point {
            Point::Usdt { provider, name } => {
                // DTrace writes `query-start` for `query__start`.
                let is_named = |of: &usdt::Usdt| {
                    of.provider == *provider && [name, &name.replace('-', "__")].contains(&&of.name)
                };
                let notes = usdt::read(&self.elf).into_iter().filter(is_named);
                notes.map(|of| ProbePoint { offset: of.offset, semaphore: of.semaphore }).collect()
            }
            Point::Entry(name) | Point::Return(name) => {
                let addresses = self.addresses(name, matches!(point, Point::Return(_)))?;
                let offsets = addresses.into_iter().filter_map(|at| self.elf.code_offset_of(at));
                Vec::from_iter(offsets.map(|offset| ProbePoint { offset, semaphore: None }))
            }
        };
        match self.is_system_library() && !places.is_empty() {
            true => Err(Hazard::Everywhere),
            false => Ok(places),
        }
    }

    /// All that can be probed here, as a user would write it.
    pub fn point_names(&self) -> impl Iterator<Item = String> {
        let notes = usdt::read(&self.elf).into_iter();
        let notes = notes.map(|of| format!("usdt:{}:{}", of.provider, of.name));
        notes.chain(self.functions().map(|(_, symbol)| demangle(original(symbol)).into_owned()))
    }

    fn functions(&self) -> impl Iterator<Item = (Range<u64>, &str)> {
        let symbols = self.tables().iter().flat_map(SymbolTable::iter);
        symbols.filter_map(|(code, name)| Some((code, str::from_utf8(name).ok()?)))
    }

    fn tables(&self) -> &[SymbolTable; 2] {
        self.functions.get_or_init(|| {
            let (elf, kind) = (&self.elf, SymbolKind::Callable);
            let extra = || {
                let found = extra_symbols::find(elf, self.path.as_bytes(), &self.root, kind);
                found.or_else(|| elf.is_go().then(|| go_symbols::read(elf))?)
            };
            [elf.symbols(kind), (!elf.has_all_symbols).then(extra).flatten().unwrap_or_default()]
        })
    }

    /// The entries or the exits of the function of this name: with its overloads, its versions, its
    /// namesakes in other source files, and the compiler's copies of it.
    fn addresses(&self, name: &str, wants_exits: bool) -> Result<Vec<u64>, Hazard> {
        let indirect = self.elf.symbols(SymbolKind::Indirect);
        let mut indirect = indirect.iter().filter_map(|(_, symbol)| str::from_utf8(symbol).ok());
        let is_indirect = indirect.any(|symbol| is_symbol_of(symbol, name));
        let named = self.functions().filter(|(_, symbol)| is_symbol_of(symbol, name));
        let mut pieces = Vec::from_iter(named.map(|(code, _)| code));
        pieces.dedup();
        let entries = Vec::from_iter(pieces.iter().map(|code| code.start));
        if entries.is_empty() && !is_indirect {
            return Ok(entries);
        } else if self.is_system_library() {
            return Err(Hazard::Everywhere);
        } else if is_indirect {
            return Err(Hazard::Indirect);
        }
        self.check_is_whole(name)?;
        entries.iter().try_for_each(|&entry| self.check_is_alone(name, entry))?;
        if self.is_go() {
            return if wants_exits { Err(Hazard::Go) } else { Ok(entries) };
        }

        let frames = self.elf.eh_frame().map(UnwindTable::new);
        let function_at = |address| {
            let named = self.tables().iter().find_map(|table| Some(table.find(address)?.0));
            named.or_else(|| frames.as_ref()?.function(address))
        };
        let code = Disassembler { elf: &self.elf, function_at: &function_at };
        if code.references(entries.clone()).is_empty() {
            return Err(Hazard::NeverCalled);
        }
        pieces.extend(self.pieces(name, ".cold").map(|(code, _)| code));
        if wants_exits {
            let exits = exits::find(&code, &entries, &pieces).ok_or(Hazard::TailCall)?;
            return if exits.is_empty() { Err(Hazard::NoReturn) } else { Ok(exits) };
        }
        let mut instructions = pieces.iter().filter_map(|piece| code.decode(piece)).flatten();
        match instructions.any(|it| matches!(it.flow, Flow::Jump(to) if entries.contains(&to))) {
            true => Err(Hazard::Reentered),
            false => Ok(entries),
        }
    }

    /// Fails if another function is entered here too.
    fn check_is_alone(&self, name: &str, entry: u64) -> Result<(), Hazard> {
        let here = self.functions().filter(|(code, _)| code.start == entry).map(|(_, it)| it);
        let (own, others): (Vec<_>, Vec<_>) = here.partition(|symbol| is_symbol_of(symbol, name));
        let is_same = |own: &str, other: &str| {
            // A version of a symbol is an alias by any name.
            own.contains('@')
                || other.contains('@')
                || demangle(original(own)) == demangle(original(other))
                || is_alias(own.as_bytes(), other.as_bytes())
                || is_alias(other.as_bytes(), own.as_bytes())
        };
        match others.into_iter().find(|other| !own.iter().any(|own| is_same(own, other))) {
            Some(other) => Err(Hazard::Folded(demangle(original(other)).as_ref().into())),
            None => Ok(()),
        }
    }

    /// Fails if some calls run a copy of the function's start that lies within their caller.
    fn check_is_whole(&self, name: &str) -> Result<(), Hazard> {
        if let Some((_, part)) = self.pieces(name, ".part.").find(|of| !of.1.contains(".cold")) {
            return Err(Hazard::Split(part.into()));
        }
        let read = || {
            let debug_file =
                || extra_symbols::debug_file(&self.elf, self.path.as_bytes(), &self.root);
            DebugInfo::read(&self.elf).or_else(|| DebugInfo::read(&debug_file()?))
        };
        let is_wanted = |found: DwarfName| match found {
            DwarfName::Linkage(symbol) => is_symbol_of(symbol, name),
            DwarfName::Plain(plain) => plain == last_word(name),
        };
        match self.debug_info.get_or_init(read).as_ref().and_then(|info| info.inliner(is_wanted)) {
            Some(DwarfName::Linkage(outer) | DwarfName::Plain(outer)) => {
                Err(Hazard::Inlined(demangle(outer).as_ref().into()))
            }
            None => Ok(()),
        }
    }

    /// What the compiler has moved out of the function, and named with this suffix.
    fn pieces<'a>(
        &'a self,
        name: &'a str,
        suffix: &'a str,
    ) -> impl Iterator<Item = (Range<u64>, &'a str)> {
        self.functions().filter(move |(_, symbol)| {
            symbol.split_once(suffix).is_some_and(|(whole, _)| is_symbol_of(whole, name))
        })
    }
}

/// Whether calls of the function `name` enter at this symbol.
fn is_symbol_of(symbol: &str, name: &str) -> bool {
    // Demangling every symbol of a large program would take seconds.
    let word = last_word(name);
    let is_word = word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let unversioned = || symbol.split_once('@').map_or(symbol, |(plain, _version)| plain);
    symbol == name
        || (!is_word || symbol.contains(word))
            && !symbol.contains(".part.")
            && !symbol.contains(".cold")
            && demangle(original(unversioned())) == name
}

fn last_word(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

/// The C library and its like, which nearly every process maps.
pub fn is_system_library(file_name: &[u8]) -> bool {
    let heads = ["libc.", "libc-2", "libpthread", "ld-linux", "ld-2.", "ld-musl", "libgcc_s."];
    heads.iter().any(|head| file_name.starts_with(head.as_bytes()))
}
