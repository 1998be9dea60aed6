//! Finds the symbol that covers an address, and never the one that is merely nearest.

use std::ops::Range;

use offtrace_format::MAX_TEXT_BYTES;

use crate::base::c_string::until_nul;

/// How many smaller symbols may lie inside a larger one before it is no longer found.
const MAX_NESTED: usize = 16;
/// Stands between the names of functions that share their code.
const TWIN_SEPARATOR: &[u8] = b" | ";
/// Those beyond are written as `...`.
const MAX_TWINS: usize = 8;
const MAX_TWIN_BYTES_IN_ALL: usize = 64 << 20;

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

    /// Compilers and linkers fold identical functions into one, and nothing tells which of them was
    /// called. Such code gets all their names.
    pub fn with_twins(mut self) -> Self {
        let mut entries = std::mem::take(&mut self.entries);
        let limit = (self.names.len() + MAX_TWIN_BYTES_IN_ALL).min(u32::MAX as usize);
        // The last name of a broken file may lack its end.
        self.names.push(0);
        for group in entries.chunk_by_mut(|a, b| a.start == b.start) {
            group.sort_unstable_by_key(|entry| entry.size);
            for same in group.chunk_by_mut(|a, b| a.size == b.size).filter(|same| same.len() > 1) {
                if let Some(joined) = join_twins(same.iter().map(|entry| self.name(entry)))
                    && self.names.len() < limit
                {
                    same.iter_mut().for_each(|entry| entry.name_at = self.names.len() as u32);
                    self.names.extend(joined.into_iter().chain([0]));
                }
            }
        }
        Self { entries, ..self }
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

    /// Each symbol's extent and name.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        let extent = |entry: &Entry| entry.start..entry.start.saturating_add(entry.size.into());
        self.entries.iter().map(move |entry| (extent(entry), self.name(entry)))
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

/// `None` if they are all names of one function.
fn join_twins<'a>(names: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let mut names: Vec<&[u8]> = names.filter(|name| !name.is_empty()).collect();
    names.sort_by_cached_key(|name| preference(name));
    let mut twins: Vec<&[u8]> = Vec::new();
    for name in names {
        if twins.iter().any(|twin| is_alias(name, twin) || is_alias(twin, name)) {
            continue;
        }
        let bytes: usize = twins.iter().map(|twin| twin.len()).sum();
        if twins.len() == MAX_TWINS || bytes > 0 && bytes + name.len() > MAX_TEXT_BYTES / 2 {
            twins.push(b"...");
            break;
        }
        twins.push(name);
    }
    (twins.len() > 1).then(|| twins.join(TWIN_SEPARATOR))
}

/// A symbol table does not tell an alias from a twin, but an alias is spelled after its function:
/// `__libc_open`, `open64`, `open@GLIBC_2.2` or `open.localalias`. The analyzer has the same rule
/// for debug files, and is the one to compare mangled names.
pub fn is_alias(name: &[u8], of: &[u8]) -> bool {
    let (Ok(name), Ok(of)) = (str::from_utf8(name), str::from_utf8(of)) else { return name == of };
    let is_internal = name.starts_with("__") || name.starts_with("_IO_");
    // glibc marks a function's newer versions so.
    let words = |name| format!("_{}_", stem(name)).replace("_new_", "_").replace("64_", "_");
    name.strip_prefix(of).is_some_and(|suffix| suffix.starts_with('.'))
        || stem(name) == stem(of)
        || is_internal && words(name).contains(&words(of))
}

fn stem(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name).trim_start_matches('_');
    name.strip_suffix("64").unwrap_or(name)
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

    #[test]
    fn twins_keep_all_their_names_and_aliases_one() {
        for (names, shown) in [
            ("__GI___libc_open open64 __open open@@GLIBC_2.2.5 open", "open"),
            ("_IO_new_fclose fclose fclose.localalias", "fclose"),
            ("_IO_new_file_write _IO_file_write", "_IO_file_write"),
            ("unlock lock __lock", "lock | unlock"),
            ("wait_for_peer wait _wait_for_disk", "wait | wait_for_peer | _wait_for_disk"),
            ("a b c d e f g h i j", "a | b | c | d | e | f | g | h | ..."),
        ] {
            let starts = [0].into_iter().chain(names.match_indices(' ').map(|(at, _)| at + 1));
            let entries = starts.map(|at| Entry { start: 100, size: 8, name_at: at as u32 });
            let table = SymbolTable::new(entries.collect(), names.replace(' ', "\0").into());
            assert_eq!(str::from_utf8(table.with_twins().find(104).unwrap().1), Ok(shown));
        }
    }
}
