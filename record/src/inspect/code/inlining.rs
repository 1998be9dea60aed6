//! Asks a binary's DWARF whether a function was inlined into another.

use std::cell::OnceCell;

use gimli::{
    Abbreviations, AttributeValue, DebugStrOffsetsBase, DebuggingInformationEntry, Dwarf,
    EndianSlice, LittleEndian, SectionId, UnitHeader,
};
use rustc_hash::FxHashMap;

use super::elf::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

/// A copy points to its origin, and that to its declaration.
const MAX_LINKS: usize = 8;

/// What DWARF calls a function.
#[derive(Clone, Copy)]
pub enum DwarfName<'a> {
    /// As in the symbol table.
    Linkage(&'a str),
    /// Without its namespace. C has no other.
    Plain(&'a str),
}

pub struct DebugInfo {
    info: Vec<u8>,
    abbreviations: Vec<u8>,
    strings: Vec<u8>,
    string_offsets: Vec<u8>,
}

impl DebugInfo {
    pub fn read(elf: &Elf) -> Option<Self> {
        Some(Self {
            info: elf.unpacked_section(".debug_info")?,
            abbreviations: elf.unpacked_section(".debug_abbrev")?,
            strings: elf.unpacked_section(".debug_str").unwrap_or_default(),
            string_offsets: elf.unpacked_section(".debug_str_offsets").unwrap_or_default(),
        })
    }

    /// Another function that has a copy of the wanted one. A copy within itself is no new call.
    pub fn inliner(&self, is_wanted: impl Fn(DwarfName) -> bool) -> Option<DwarfName<'_>> {
        let units = Units::of(self)?;
        let mut judged = FxHashMap::default();
        units.all.iter().find_map(|unit| {
            let mut entries = unit.header.entries(&units.tables(unit)?.abbreviations);
            // The functions around the entry, each with its depth and its place.
            let mut around = Vec::<(isize, usize)>::new();
            while let Ok(Some(entry)) = entries.next_dfs() {
                around.truncate(around.partition_point(|&(depth, _)| depth < entry.depth()));
                if entry.tag() == gimli::DW_TAG_subprogram {
                    around.push((entry.depth(), unit.start + entry.offset().0));
                } else if entry.tag() == gimli::DW_TAG_inlined_subroutine
                    && let Some(origin) = unit.link(entry)
                    && *judged
                        .entry(origin)
                        .or_insert_with(|| units.name(origin).is_some_and(&is_wanted))
                    && let Some(outer) = around.last().and_then(|&(_, place)| units.name(place))
                    && !is_wanted(outer)
                {
                    return Some(outer);
                }
            }
            None
        })
    }
}

/// gimli's own `Unit` would need the line tables too.
struct Units<'a> {
    dwarf: Dwarf<Bytes<'a>>,
    all: Vec<Unit<'a>>,
}

struct Unit<'a> {
    /// In `.debug_info`, like every place here.
    start: usize,
    header: UnitHeader<Bytes<'a>>,
    tables: OnceCell<Option<UnitTables>>,
}

struct UnitTables {
    abbreviations: Abbreviations,
    strings_base: DebugStrOffsetsBase,
}

impl<'a> Units<'a> {
    fn of(sections: &'a DebugInfo) -> Option<Self> {
        let section = |id| {
            let bytes: &[u8] = match id {
                SectionId::DebugInfo => &sections.info,
                SectionId::DebugAbbrev => &sections.abbreviations,
                SectionId::DebugStr => &sections.strings,
                SectionId::DebugStrOffsets => &sections.string_offsets,
                _ => &[],
            };
            Ok::<_, ()>(Bytes::new(bytes, LittleEndian))
        };
        let dwarf = Dwarf::load(section).ok()?;
        let unit = |header: UnitHeader<_>| Unit {
            start: header.offset().0,
            header,
            tables: OnceCell::new(),
        };
        Some(Self { all: dwarf.units().map_while(Result::ok).map(unit).collect(), dwarf })
    }

    fn tables<'u>(&self, unit: &'u Unit<'a>) -> Option<&'u UnitTables> {
        let read = || {
            let abbreviations = unit.header.abbreviations(&self.dwarf.debug_abbrev).ok()?;
            let root = unit.header.entry(&abbreviations, unit.header.root_offset()).ok()?;
            let strings_base = match root.attr_value(gimli::DW_AT_str_offsets_base) {
                Some(AttributeValue::DebugStrOffsetsBase(base)) => base,
                _ => DebugStrOffsetsBase(0),
            };
            Some(UnitTables { abbreviations, strings_base })
        };
        unit.tables.get_or_init(read).as_ref()
    }

    fn name(&self, mut place: usize) -> Option<DwarfName<'a>> {
        let mut plain = None;
        for _ in 0..MAX_LINKS {
            let unit = self.all[..self.all.partition_point(|unit| unit.start <= place)].last()?;
            let UnitTables { abbreviations, strings_base } = self.tables(unit)?;
            let entry =
                unit.header.entry(abbreviations, gimli::UnitOffset(place - unit.start)).ok()?;
            let text = |attribute| {
                let bytes = match entry.attr_value(attribute)? {
                    AttributeValue::DebugStrOffsetsIndex(index) => {
                        let (offsets, format) =
                            (&self.dwarf.debug_str_offsets, unit.header.format());
                        self.dwarf
                            .string(offsets.get_str_offset(format, *strings_base, index).ok()?)
                            .ok()
                    }
                    value => value.string_value(&self.dwarf.debug_str),
                };
                str::from_utf8(bytes?.slice()).ok()
            };
            if let Some(name) =
                text(gimli::DW_AT_linkage_name).or(text(gimli::DW_AT_MIPS_linkage_name))
            {
                return Some(DwarfName::Linkage(name));
            }
            plain = plain.or(text(gimli::DW_AT_name));
            let Some(next) = unit.link(&entry) else { break };
            place = next;
        }
        plain.map(DwarfName::Plain)
    }
}

impl Unit<'_> {
    /// The place of the entry that says more about this one.
    fn link(&self, entry: &Entry) -> Option<usize> {
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => self.start.checked_add(offset.0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
    }
}
