//! Finds the places in one binary that a probe stands for, and judges whether they are safe.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use offtrace_format::Text;

use super::demangle::{demangle, original};
use super::elf::{Elf, SymbolKind};
use super::open::{Identity, Located};
use super::symbol_table::SymbolTable;
use super::{exits, extra_symbols, go_symbols, usdt};
use crate::raw::{MappedFile, Stamp};
use crate::span::Point;

/// Each place takes an event on each CPU.
const MAX_RETURN_INSTRUCTIONS: usize = 16;
/// What a binary calls, if it walks its own stack or moves to another.
const STACK_USERS: [(&str, &str); 6] = [
    ("_Unwind_Resume", "exceptions or panics"),
    ("__cxa_throw", "exceptions"),
    ("__gxx_personality_v0", "exceptions"),
    ("makecontext", "coroutines"),
    ("swapcontext", "coroutines"),
    ("jump_fcontext", "coroutines"),
];

/// Where the kernel is to put a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// In the file.
    pub offset: u64,
    /// The file offset of a counter that the kernel raises meanwhile.
    pub semaphore: Option<u64>,
    /// It fires when the function that begins here returns.
    pub hooks_return: bool,
}

/// Why a probe could harm the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hazard {
    #[error("Go moves its stacks, and crashes on a return probe")]
    Go,
    #[error("it may leave by a jump, so it needs a return probe, and that crashes {0}")]
    Stacks(&'static str),
    #[error(
        "it may leave by a jump, so it needs a return probe, and this kernel kills a process \
             under seccomp at one"
    )]
    Seccomp,
    #[error("every process on the host would stop at it")]
    Everywhere,
    #[error("it never returns")]
    NoReturn,
}

pub struct ProbedFile {
    pub file: File,
    pub path: Text,
    elf: Elf,
    /// Where its debug file is looked for.
    root: String,
    functions: OnceCell<[SymbolTable; 2]>,
}

impl ProbedFile {
    /// `None` unless it is a 64-bit ELF file.
    pub fn new(file: File, path: Text, root: String) -> Option<Self> {
        let elf = Elf::open(file.try_clone().ok()?).filter(|elf| elf.is_64_bit)?;
        Some(Self { file, path, elf, root, functions: OnceCell::new() })
    }

    pub fn mapped(mapped: &MappedFile, by: &Stamp) -> Option<Self> {
        let file = Located::find(mapped, by)?.open()?;
        Self::new(file, mapped.path.clone(), format!("/proc/{}/root", by.tid))
    }

    pub fn identity(&self) -> Identity {
        self.elf.identity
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
    pub fn places(&self, point: &Point) -> Result<Vec<Place>, Hazard> {
        let mut places = Vec::new();
        match point {
            Point::Usdt { provider, name } => {
                // DTrace writes `query-start` for `query__start`.
                let is_named = |of: &usdt::Usdt| {
                    of.provider == *provider && [name, &name.replace('-', "__")].contains(&&of.name)
                };
                places.extend(usdt::read(&self.elf).into_iter().filter(is_named).map(|of| Place {
                    offset: of.offset,
                    semaphore: of.semaphore,
                    hooks_return: false,
                }));
            }
            Point::Entry(name) => {
                places.extend(self.named(name).filter_map(|(code, _)| self.at(code.start, false)));
            }
            Point::Return(name) => {
                for (code, symbol) in self.named(name) {
                    places.extend(self.exits(code, symbol)?);
                }
            }
        }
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
        let tables = self.functions.get_or_init(|| {
            let (elf, kind) = (&self.elf, SymbolKind::Callable);
            let extra = || {
                let found = extra_symbols::find(elf, self.path.as_bytes(), &self.root, kind);
                found.or_else(|| elf.is_go().then(|| go_symbols::read(elf))?)
            };
            [elf.symbols(kind), (!elf.has_all_symbols).then(extra).flatten().unwrap_or_default()]
        });
        let symbols = tables.iter().flat_map(SymbolTable::iter);
        symbols.filter_map(|(code, name)| Some((code, str::from_utf8(name).ok()?)))
    }

    /// The function of this name, with its overloads and the compiler's copies of it.
    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (Range<u64>, &'a str)> {
        // Demangling every symbol of a large program would take seconds.
        let last_word = name.rsplit("::").next().unwrap_or(name);
        let is_word = last_word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        self.functions().filter(move |&(_, symbol)| {
            symbol == name
                || (!is_word || symbol.contains(last_word)) && demangle(original(symbol)) == name
        })
    }

    fn at(&self, address: u64, hooks_return: bool) -> Option<Place> {
        Some(Place { offset: self.elf.code_offset_of(address)?, semaphore: None, hooks_return })
    }

    fn exits(&self, code: Range<u64>, symbol: &str) -> Result<Vec<Place>, Hazard> {
        if self.is_go() {
            return Err(Hazard::Go);
        }
        let read = |code: Range<u64>| {
            let offset = self.elf.code_offset_of(code.start)?;
            Some((code.start, self.elf.read(offset..offset.checked_add(code.end - code.start)?)?))
        };
        let cold = format!("{symbol}.cold");
        let cold = self.functions().filter(|(_, name)| name.starts_with(&cold)).map(|of| of.0);
        let pieces: Option<Vec<_>> = [code.clone()].into_iter().chain(cold).map(read).collect();
        match pieces.and_then(|pieces| exits::returns(&pieces)) {
            Some(returns) if returns.is_empty() => Err(Hazard::NoReturn),
            Some(returns) if returns.len() <= MAX_RETURN_INSTRUCTIONS => {
                Ok(returns.into_iter().filter_map(|address| self.at(address, false)).collect())
            }
            _ => match STACK_USERS.iter().find(|(function, _)| self.elf.mentions(function)) {
                Some((_, what)) => Err(Hazard::Stacks(what)),
                None if self.elf.has_section(".gcc_except_table") => {
                    Err(Hazard::Stacks("exceptions or panics"))
                }
                None if seccomp_kills(&rustix::system::uname().release().to_string_lossy()) => {
                    Err(Hazard::Seccomp)
                }
                None => Ok(Vec::from_iter(self.at(code.start, true))),
            },
        }
    }
}

/// The C library and its like, which nearly every process maps.
pub fn is_system_library(file_name: &[u8]) -> bool {
    let heads = ["libc.", "libc-2", "libpthread", "ld-linux", "ld-2.", "ld-musl", "libgcc_s."];
    heads.iter().any(|head| file_name.starts_with(head.as_bytes()))
}

/// From Linux 6.11 a return probe makes a system call of its own in the target. Until 6.12.14 and
/// 6.13.3, seccomp filters saw it.
fn seccomp_kills(release: &str) -> bool {
    let numbers = release.split(|c: char| !c.is_ascii_digit()).take(3);
    let numbers: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
    cfg!(target_arch = "x86_64")
        && matches!(numbers[..], [6, 11, ..] | [6, 12, ..14] | [6, 13, ..3])
}
