//! The function names that Go keeps for its own tracebacks, also in a stripped binary.

use super::elf::Elf;
use super::symbol_table::{Entry, SymbolTable};

/// How the table begins from Go 1.18 and from 1.20, without its first byte.
const MAGIC: [u8; 5] = [0xff, 0xff, 0xff, 0, 0];
/// Where the runtime's `moduledata` keeps the start of the code.
const MODULE_TEXT_AT: usize = 176;

pub fn read(elf: &Elf) -> Option<SymbolTable> {
    // An external linker may merge the table into another section.
    let sections = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
    let section = sections.into_iter().find_map(|name| elf.section(name))?;
    let tables = (0..section.len()).step_by(8).map(|at| &section[at..]);
    let mut tables = tables
        .filter(|table| matches!(table, [0xf0 | 0xf1, rest @ ..] if rest.starts_with(&MAGIC)));
    tables.find_map(|table| functions(table, elf))
}

fn functions(table: &[u8], elf: &Elf) -> Option<SymbolTable> {
    let word = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let header = |index: usize| word(table, 8 + 8 * index).map(|value| value as usize);
    let (count, names, functions) =
        (header(0)?, table.get(header(3)?..header(4)?)?, table.get(header(7)?..)?);
    // From Go 1.26 the header has 0 here.
    let text = word(table, 24).filter(|&text| text != 0);
    let text = text.or_else(|| word(&elf.section(".go.module")?, MODULE_TEXT_AT))?;
    let field = |at: usize| Some(u32::from_le_bytes(*functions.get(at..)?.first_chunk()?));
    let entry = |index: usize| {
        let (start, record, end) =
            (field(8 * index)?, field(8 * index + 4)?, field(8 * index + 8)?);
        (field(record as usize)? == start).then_some(Entry {
            start: text.checked_add(start.into())?,
            size: end.checked_sub(start)?,
            name_at: field(record as usize + 4)?,
        })
    };
    Some(SymbolTable::new((0..count).map(entry).collect::<Option<_>>()?, names.to_vec()))
}
