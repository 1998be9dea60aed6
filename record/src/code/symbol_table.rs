//! Finds the symbol that covers an address, and never the one that is merely nearest.

use std::ops::Range;

use offtrace_format::MAX_TEXT_BYTES;

use crate::raw::until_nul;

/// How many smaller symbols may lie inside a larger one before it is no longer found.
const MAX_NESTED: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub start: u64,
    pub size: u32,
    /// Where its name starts in the table's names.
    pub name_at: u32,
}

#[derive(Debug, Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    /// Each ends with NUL.
    names: Vec<u8>,
}

impl SymbolTable {
    pub fn new(mut entries: Vec<Entry>, names: Vec<u8>) -> Self {
        entries.sort_unstable_by_key(|entry| entry.start);
        entries.shrink_to_fit();
        Self { entries, names }
    }

    /// Frees the names that no entry has.
    pub fn without_other_names(self) -> Self {
        let mut names = Vec::new();
        let moved = |entry: &Entry| {
            let name_at = names.len() as u32;
            names.extend(self.name(entry).iter().chain(&[0]));
            // Entries can share one long name, and then the table would grow.
            (names.len() <= self.names.len()).then_some(Entry { name_at, ..*entry })
        };
        match self.entries.iter().map(moved).collect() {
            Some(entries) => Self { entries, names },
            None => self,
        }
    }

    pub fn find(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let covers = |entry: &&Entry| address - entry.start < entry.size.into();
        let mut groups = before.chunk_by(|a, b| a.start == b.start).rev().take(MAX_NESTED);
        groups.find_map(|aliases| {
            let named = aliases.iter().filter(covers).map(|entry| (entry, self.name(entry)));
            let named = named.filter(|(_, name)| !name.is_empty());
            let (entry, name) = named.min_by_key(|&(_, name)| preference(name))?;
            Some((entry.start..entry.start.saturating_add(entry.size.into()), name))
        })
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        let rest = self.names.get(entry.name_at as usize..).unwrap_or_default();
        until_nul(&rest[..rest.len().min(MAX_TEXT_BYTES)])
    }
}

/// Of several names for one function, the public one has the fewest leading underscores.
fn preference(name: &[u8]) -> impl Ord + use<'_> {
    (name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_covering_symbol_names_an_address() {
        let entry = |start, size, name_at| Entry { start, size, name_at };
        let entries =
            vec![entry(100, 50, 0), entry(100, 50, 7), entry(110, 5, 12), entry(200, 8, 99)];
        let table = SymbolTable::new(entries, b"__read\0read\0inner\0".to_vec());
        let name = |address| table.find(address).map(|(_, name)| str::from_utf8(name).unwrap());
        assert_eq!(name(99), None);
        assert_eq!(name(100), Some("read"));
        assert_eq!(name(114), Some("inner"));
        assert_eq!(name(115), Some("read"));
        assert_eq!(name(150), None);
        assert_eq!(name(200), None);
    }
}
