//! Reads the parts of an ELF file that the recorder needs.
//!
//! The file is read, not mapped: a target that shortens a mapped file would crash the recorder.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, ReadCache};
use offtrace_format::CodeRange;

use super::open::{Identity, Located};
use super::symbol_table::{Entry, SymbolTable};
use crate::raw::{MappedFile, Stamp, until_nul};

const LE: LittleEndian = LittleEndian;
/// A table above this size is left unread.
const MAX_TABLE_BYTES: u64 = 512 << 20;
const MAX_NOTE_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 1 << 16;
const MAX_CODE_SEGMENTS: usize = 64;
const MAX_BUILD_ID_BYTES: usize = 64;
/// The start-up code of a dynamic loader has no unwind information, and is shorter than this.
const ENTRY_STUB_BYTES: u64 = 96;

pub struct Elf {
    source: Source,
    pub identity: Identity,
    pub build_id: Vec<u8>,
    is_64_bit: bool,
    entry: u64,
    pub segments: Vec<CodeRange>,
    /// The addresses of `.data` and `.bss`.
    pub writable: Vec<Range<u64>>,
    /// `.symtab`, or else `.dynsym`, and its names.
    symbol_sections: Option<(Range<u64>, Range<u64>)>,
    eh_frame: Option<(Range<u64>, u64)>,
    debug_link: Option<Range<u64>>,
    debug_data: Option<Range<u64>>,
    /// It has `.symtab`, so no other file knows more.
    pub has_all_symbols: bool,
}

enum Source {
    Open(File),
    /// Descriptors are short, so it is found again for each reading.
    Mapped(MappedFile, Stamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Variable,
}

pub struct EhFrame {
    pub bytes: Vec<u8>,
    pub address: u64,
}

impl Elf {
    pub fn open(file: File) -> Option<Self> {
        let mut ident = [0; 5];
        file.read_exact_at(&mut ident, 0).ok()?;
        match ident {
            [.., 2] => Self::read_headers::<FileHeader64<LittleEndian>>(file),
            _ => Self::read_headers::<FileHeader32<LittleEndian>>(file),
        }
    }

    fn read_headers<Header: FileHeader<Endian = LittleEndian>>(file: File) -> Option<Self> {
        let identity = Identity::of(&file)?;
        let data = &ReadCache::new(&file);
        let header = Header::parse(data).ok()?;
        if header.phnum(LE, data).ok()? as usize > MAX_HEADERS {
            return None;
        }
        let extent = |(start, size): (u64, u64)| start..start.saturating_add(size);
        let programs = header.program_headers(LE, data).ok()?;
        let segments = programs
            .iter()
            .filter(|of| of.p_type(LE) == elf::PT_LOAD && of.p_flags(LE).contains(elf::PF_X))
            .map(|of| {
                let (offset, size) = of.file_range(LE);
                CodeRange { offset, size, address: of.p_vaddr(LE).into() }
            })
            .take(MAX_CODE_SEGMENTS)
            .collect();
        let writable = programs
            .iter()
            .filter(|of| of.p_type(LE) == elf::PT_LOAD && of.p_flags(LE).contains(elf::PF_W))
            .map(|of| extent((of.p_vaddr(LE).into(), of.p_memsz(LE).into())))
            .take(MAX_CODE_SEGMENTS)
            .collect();
        let few = header.shnum(LE, data).is_ok_and(|count| count as usize <= MAX_HEADERS);
        let sections = few.then(|| header.sections(LE, data).ok()).flatten().unwrap_or_default();
        // Go leaves its GNU note outside every segment, and some files have no sections.
        let in_segment = || {
            programs
                .iter()
                .take(64)
                .filter(|of| of.file_range(LE).1 <= MAX_NOTE_BYTES)
                .find_map(|of| build_id(of.notes(LE, data).ok()??))
        };
        let in_section = || {
            let (_, section) = sections.section_by_name(LE, b".note.gnu.build-id")?;
            section.file_range(LE).filter(|&(_, size)| size <= MAX_NOTE_BYTES)?;
            build_id(section.notes(LE, data).ok()??)
        };
        let build_id = in_segment().or_else(in_section).unwrap_or_default();
        let symbol_sections = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().find_map(|kind| {
            let symbols = sections.iter().find(|section| section.sh_type(LE) == kind)?;
            let names = sections.section(symbols.link(LE)).ok()?;
            Some((extent(symbols.file_range(LE)?), extent(names.file_range(LE)?)))
        });
        let eh_frame = sections.section_by_name(LE, b".eh_frame").and_then(|(_, section)| {
            Some((extent(section.file_range(LE)?), section.sh_addr(LE).into()))
        });
        let named =
            |name: &[u8]| Some(extent(sections.section_by_name(LE, name)?.1.file_range(LE)?));
        let (debug_link, debug_data) = (named(b".gnu_debuglink"), named(b".gnu_debugdata"));
        let has_all_symbols = sections.iter().any(|section| section.sh_type(LE) == elf::SHT_SYMTAB);
        let (is_64_bit, entry) = (header.is_type_64(), header.e_entry(LE).into());
        Some(Self {
            identity,
            build_id,
            is_64_bit,
            entry,
            segments,
            writable,
            symbol_sections,
            eh_frame,
            debug_link,
            debug_data,
            has_all_symbols,
            source: Source::Open(file),
        })
    }

    /// The address that the file's own tables use for an offset into its code.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.address_of(offset))
    }

    pub fn is_entry_stub(&self, offset: u64) -> bool {
        let distance = self.address_of(offset).and_then(|address| address.checked_sub(self.entry));
        self.entry != 0 && distance.is_some_and(|bytes| bytes < ENTRY_STUB_BYTES)
    }

    /// Fails once the file has been overwritten: its content is then another program's.
    pub fn read(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let length = range.end - range.start;
        if length > MAX_TABLE_BYTES || range.end > self.identity.size {
            return None;
        }
        let file = match &self.source {
            Source::Open(file) => file,
            Source::Mapped(mapped, by) => &Located::find(mapped, by)?.open()?,
        };
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, range.start).ok()?;
        (Identity::of(file)? == self.identity).then_some(bytes)
    }

    /// Gives its descriptor up. Should it be deleted and its process end, its names are lost.
    pub fn close(&mut self, mapped: &MappedFile, by: &Stamp) {
        self.source = Source::Mapped(mapped.clone(), *by);
    }

    /// The name of its separate debug file.
    pub fn debug_link(&self) -> Option<Vec<u8>> {
        let section =
            self.read(self.debug_link.clone().filter(|range| range.end - range.start < 4096)?)?;
        Some(until_nul(&section).to_vec())
    }

    pub fn debug_data(&self) -> Option<Vec<u8>> {
        self.read(self.debug_data.clone()?)
    }

    pub fn eh_frame(&self) -> Option<EhFrame> {
        let (range, address) = self.eh_frame.clone().filter(|_| self.is_64_bit)?;
        Some(EhFrame { bytes: self.read(range)?, address })
    }

    pub fn symbols(&self, kind: SymbolKind) -> SymbolTable {
        let read = || {
            let (symbols, names) = self.symbol_sections.clone()?;
            let symbols = self.read(symbols)?;
            let entries = match self.is_64_bit {
                true => entries::<elf::Sym64<LittleEndian>>(&symbols, kind),
                false => entries::<elf::Sym32<LittleEndian>>(&symbols, kind),
            };
            let table = SymbolTable::new(entries?, self.read(names)?);
            Some(if kind == SymbolKind::Variable {
                table.without_other_names()
            } else {
                table.with_twins()
            })
        };
        read().unwrap_or_default()
    }
}

pub fn build_id_of(file: &File) -> Option<Vec<u8>> {
    Some(Elf::open(file.try_clone().ok()?)?.build_id)
}

/// Where a folder of debug files keeps the one with this id.
pub fn build_id_path(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!(".build-id/{first:02x}/{rest}"))
}

pub fn build_id(notes: NoteIterator<impl FileHeader<Endian = LittleEndian>>) -> Option<Vec<u8>> {
    let mut notes = notes.map_while(Result::ok);
    let note = notes.find(|of| of.name() == b"GNU" && of.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
    (note.desc().len() <= MAX_BUILD_ID_BYTES).then(|| note.desc().to_vec())
}

fn entries<Symbol: Sym<Endian = LittleEndian>>(
    table: &[u8],
    kind: SymbolKind,
) -> Option<Vec<Entry>> {
    let symbols = object::pod::slice_from_all_bytes::<Symbol>(table).ok()?;
    let entry = |symbol: &Symbol| {
        let is_wanted = match kind {
            SymbolKind::Function => [elf::STT_FUNC, elf::STT_NOTYPE].contains(&symbol.st_type()),
            SymbolKind::Variable => symbol.st_type() == elf::STT_OBJECT,
        };
        let size = u32::try_from(symbol.st_size(LE).into()).ok()?;
        (is_wanted && size > 0 && !symbol.is_undefined(LE)).then(|| Entry {
            start: symbol.st_value(LE).into(),
            size,
            name_at: symbol.st_name(LE),
        })
    };
    Some(symbols.iter().filter_map(entry).collect())
}
