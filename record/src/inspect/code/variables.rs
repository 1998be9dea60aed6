//! Finds a variable of a running program by its symbol.

use std::fs::File;

use offtrace_format::Tid;
use rustc_hash::FxHashMap;

use super::elf::{Elf, SymbolKind};
use crate::base::host::proc;

const MAX_PROGRAMS: usize = 16;

/// Where one variable lies in each program that has been asked about, from the start of its code.
pub struct ProgramVariable {
    symbol: &'static str,
    /// By the inode of the program's file.
    distances: FxHashMap<u64, Option<u64>>,
}

impl ProgramVariable {
    pub fn new(symbol: &'static str) -> Self {
        Self { symbol, distances: FxHashMap::default() }
    }

    /// It takes the target's mmap lock.
    pub fn address_in(&mut self, tid: Tid) -> Option<u64> {
        let link = format!("/proc/{tid}/exe");
        let path = std::fs::read_link(&link).ok()?.into_os_string().into_encoded_bytes();
        let code = proc::executable_mappings(tid)
            .into_iter()
            .find(|mapping| mapping.path.as_bytes() == path)?;
        if self.distances.len() >= MAX_PROGRAMS {
            self.distances.clear();
        }
        let read = || {
            let elf = Elf::open(File::open(&link).ok()?)?;
            let variables = elf.symbols(SymbolKind::Variable);
            let (range, _) = variables.iter().find(|(_, name)| *name == self.symbol.as_bytes())?;
            // A mapping begins on a page, and its segment need not.
            let (segment, _) = elf
                .loaded_segments()
                .filter(|(segment, _)| segment.offset + segment.size > code.file_offset)
                .min_by_key(|(segment, _)| segment.offset.abs_diff(code.file_offset))?;
            Some(range.start.wrapping_sub(
                segment.address.wrapping_sub(segment.offset).wrapping_add(code.file_offset),
            ))
        };
        self.distances
            .entry(code.inode)
            .or_insert_with(read)
            .map(|distance| code.start.wrapping_add(distance))
    }
}
