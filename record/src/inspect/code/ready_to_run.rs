//! The names of the methods that a .NET assembly has precompiled. The runtime's perf map lacks them.
//!
//! The ReadyToRun header leads from a method's number to its code, and the metadata (ECMA-335) to its
//! name. Instances of generic methods and exception handlers stay without one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::symbol_table::{Entry, SymbolTable};
use crate::base::c_string::until_nul;

const MAX_PART_BYTES: u32 = 32 << 20;
const CLI_DIRECTORY: usize = 14;
const RUNTIME_FUNCTIONS: u32 = 102;
const METHOD_ENTRY_POINTS: u32 = 103;
/// The numbers of metadata tables.
const TYPE_REF: usize = 1;
const TYPE_DEF: usize = 2;
const FIELD: usize = 4;
const METHOD_DEF: usize = 6;
const PARAM: usize = 8;

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u32> {
    Some(
        bytes
            .get(at..at.checked_add(width)?)?
            .iter()
            .rfold(0, |sum, &byte| sum << 8 | u32::from(byte)),
    )
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    number(bytes, at, 4)
}

struct Image<'a> {
    file: &'a File,
    headers: Vec<u8>,
    /// Where the PE header is.
    start: usize,
}

impl Image<'_> {
    fn file_offset(&self, address: u32) -> Option<u64> {
        let half = |at| number(&self.headers, self.start + at, 2).map(|value| value as usize);
        let first = self.start + 24 + half(20)?;
        (0..half(6)?).find_map(|section| {
            let [start, size, offset] =
                [12, 16, 20].map(|field| word(&self.headers, first + 40 * section + field));
            Some(
                u64::from(offset?)
                    + u64::from(address.checked_sub(start?).filter(|&inside| Some(inside) < size)?),
            )
        })
    }

    /// The part whose address and size stand at `at`.
    fn part(&self, directory: &[u8], at: usize) -> Option<Vec<u8>> {
        let mut bytes =
            vec![0; word(directory, at + 4).filter(|&size| size <= MAX_PART_BYTES)? as usize];
        self.file
            .read_exact_at(&mut bytes, self.file_offset(word(directory, at)?)?)
            .ok()
            .map(|()| bytes)
    }
}

/// By file offsets. Only x86-64 has the ends of its functions in the table.
pub fn symbols(file: &File) -> Option<SymbolTable> {
    let mut headers = vec![0; 1024];
    file.read_exact_at(&mut headers, 0).ok().filter(|()| cfg!(target_arch = "x86_64"))?;
    let image = Image { file, start: word(&headers, 60)? as usize, headers };
    let cli = image.part(&image.headers, image.start + 24 + 112 + 8 * CLI_DIRECTORY)?;
    let native = image.part(&cli, 64).filter(|header| header.starts_with(b"RTR\0"))?;
    let section = |kind| {
        image.part(
            &native,
            (16..native.len()).step_by(12).find(|&at| word(&native, at) == Some(kind))? + 4,
        )
    };
    let (functions, entry_points) = (section(RUNTIME_FUNCTIONS)?, section(METHOD_ENTRY_POINTS)?);
    let (mut entries, mut names) = (Vec::new(), Vec::new());
    each_method(&image.part(&cli, 8)?, |method, parts| {
        let at = 12
            * first_function(&entry_points, method)
                .filter(|_| names.len() <= MAX_PART_BYTES as usize)? as usize;
        let (start, end) = (word(&functions, at)?, word(&functions, at + 4)?);
        entries.push(Entry {
            start: image.file_offset(start)?,
            size: end.checked_sub(start)?,
            name_at: names.len().try_into().ok()?,
        });
        let parts = parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| part.strip_prefix(b".").unwrap_or(part));
        names.extend(Vec::from_iter(parts).join(&b'.'));
        names.push(0);
        Some(())
    })?;
    Some(SymbolTable::new(entries, names))
}

/// The count of ones at its low end says how many more bytes it has. Returns it, and where it ends.
fn packed(bytes: &[u8], at: usize) -> Option<(u32, usize)> {
    match bytes.get(at)?.trailing_ones() as usize {
        more @ 0..=3 => Some((number(bytes, at, more + 1)? >> (more + 1), at + more + 1)),
        _ => Some((word(bytes, at + 1)?, at + 5)),
    }
}

/// Looks a method up in a sparse array: an index of blocks of 16, each of which is a binary tree.
fn first_function(array: &[u8], method: u32) -> Option<u32> {
    let (header, base) = packed(array, 0).filter(|(header, _)| method < header >> 2)?;
    let width = 1 << (header & 3).min(2);
    let mut at = base + number(array, base + method as usize / 16 * width, width)? as usize;
    for bit in [8, 4, 2, 1] {
        let (node, next) = packed(array, at)?;
        match (method & bit != 0, node & 3) {
            (true, 2 | 3) => at += node as usize >> 2,
            (false, 1 | 3) => at = next,
            (_, 0) if node >> 2 == method & 15 => {
                at = next;
                break;
            }
            _ => return None,
        }
    }
    // The lowest bit says that fix-ups follow, and then the next one says where.
    packed(array, at).map(|(entry, _)| entry >> (1 + (entry & 1)))
}

/// Hands out each method's number from 0, with its namespace, its type and its name.
fn each_method(metadata: &[u8], mut take: impl FnMut(u32, [&[u8]; 3]) -> Option<()>) -> Option<()> {
    let stream = |name: &[u8]| {
        let mut at = 20 + word(metadata, 12)? as usize;
        while until_nul(metadata.get(at + 8..)?) != name {
            at += 8 + (until_nul(&metadata[at + 8..]).len() + 1).next_multiple_of(4);
        }
        metadata.get(word(metadata, at)? as usize..)
    };
    let (tables, strings) = (stream(b"#~")?, stream(b"#Strings")?);
    let present = u64::from_le_bytes(*tables.get(8..)?.first_chunk()?);
    let rows = |table: usize| match present >> table & 1 {
        0 => 0,
        _ => word(tables, 24 + 4 * (present & ((1 << table) - 1)).count_ones() as usize)
            .unwrap_or(0) as usize,
    };
    let [text, guid, blob] = [1, 2, 4].map(|flag| if tables[6] & flag == 0 { 2 } else { 4 });
    // An index into one of several tables gives two bits to saying which.
    let index = |tables: &[usize]| {
        if tables.iter().all(|&table| rows(table) < 1 << if tables.len() > 1 { 14 } else { 16 }) {
            2
        } else {
            4
        }
    };
    let type_bytes =
        4 + 2 * text + index(&[TYPE_DEF, TYPE_REF, 0x1b]) + index(&[FIELD]) + index(&[METHOD_DEF]);
    let types = 24
        + 4 * present.count_ones() as usize
        + rows(0) * (2 + text + 3 * guid)
        + rows(TYPE_REF) * (index(&[0, 0x1a, 0x23, TYPE_REF]) + 2 * text);
    let methods = types + rows(TYPE_DEF) * type_bytes + rows(FIELD) * (2 + text + blob);
    let string = |at| Some(until_nul(strings.get(number(tables, at, text)? as usize..)?));
    let mut method = 0;
    for own in (0..rows(TYPE_DEF)).map(|row| types + row * type_bytes) {
        // A type's methods run up to the first of the next.
        let is_last = own + type_bytes == types + rows(TYPE_DEF) * type_bytes;
        let next =
            number(tables, own + 2 * type_bytes - index(&[METHOD_DEF]), index(&[METHOD_DEF]))?
                as usize;
        while method < rows(METHOD_DEF) && (is_last || method + 1 < next) {
            let name = string(methods + method * (8 + text + blob + index(&[PARAM])) + 8)?;
            take(method as u32, [string(own + 4 + text)?, string(own + 4)?, name]);
            method += 1;
        }
    }
    Some(())
}
