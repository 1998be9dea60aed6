//! Reads the parts of an ELF file that the recorder needs.
//!
//! The file is read, not mapped: a target that shortens a mapped file would crash the recorder.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memchr::memmem;
use object::elf::{self, FileHeader32, FileHeader64};
use object::pod::{from_bytes, slice_from_bytes};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, ReadCache};
use offtrace_format::CodeRange;

use super::loaded_tables;
use super::open::{Identity, Located};
use super::rules::FrameSection;
use super::symbol_table::{Entry, SymbolTable};
use crate::base::c_string::until_nul;
use crate::base::raw::{MappedFile, Stamp};
use crate::inspect::runtime::LANGUAGES;
use crate::inspect::runtime::language::{Language, LoadedRuntime};

const LE: LittleEndian = LittleEndian;
/// A table above this size is left unread.
const MAX_TABLE_BYTES: u64 = 512 << 20;
/// DWARF is only a check on probes, and not worth more of a production host's memory.
const MAX_DWARF_BYTES: u64 = 256 << 20;
/// With more names than this, a program is searched for a runtime only among its exports.
const MAX_SEARCHED_NAME_BYTES: u64 = 16 << 20;
const MAX_COPIED_BYTES: u64 = 256 << 10;
const MAX_NOTE_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 1 << 16;
const MAX_CODE_SEGMENTS: usize = 64;
const MAX_BUILD_ID_BYTES: usize = 64;
/// The start-up code of a dynamic loader has no unwind information, and is shorter than this.
const ENTRY_STUB_BYTES: u64 = 96;
/// The sections that are read by name.
const SECTIONS: [&str; 15] = [
    ".note.stapsdt",
    ".stapsdt.base",
    ".gnu_debuglink",
    ".gnu_debugdata",
    ".debug_frame",
    ".debug_info",
    ".debug_abbrev",
    ".debug_str",
    ".debug_str_offsets",
    ".go.buildinfo",
    ".go.module",
    ".noptrdata",
    ".gopclntab",
    ".data.rel.ro.gopclntab",
    ".data.rel.ro",
];

pub struct Elf {
    source: Source,
    pub identity: Identity,
    pub build_id: Vec<u8>,
    pub is_64_bit: bool,
    /// The address of the file's first byte.
    pub base: u64,
    entry: u64,
    pub segments: Vec<CodeRange>,
    /// The addresses of `.data` and `.bss`.
    pub writable: Vec<Range<u64>>,
    /// What is loaded from the file and is no code, and whether it is writable.
    data: Vec<(CodeRange, bool)>,
    /// `.symtab`, or else `.dynsym`, and its names.
    symbol_sections: Option<(Range<u64>, Range<u64>)>,
    /// `.dynsym` and its names.
    exports: Option<(Range<u64>, Range<u64>)>,
    eh_frame: Option<(Range<u64>, u64)>,
    sections: Vec<Section>,
    /// It has `.symtab`, so no other file knows more.
    pub has_all_symbols: bool,
}

struct Section {
    name: &'static str,
    bytes: Range<u64>,
    is_compressed: bool,
}

enum Source {
    Open(File),
    /// Descriptors are short, so it is found again for each reading.
    Mapped(MappedFile, Stamp),
    Memory(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Variable,
    /// What is surely a function, under each of its names.
    Callable,
    /// An IFUNC: it stands for code that returns the address of the function.
    Indirect,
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
        let loaded = |of: &Header::ProgramHeader| {
            let (offset, size) = of.file_range(LE);
            CodeRange { offset, size, address: of.p_vaddr(LE).into() }
        };
        let segments = programs
            .iter()
            .filter(|of| of.p_type(LE) == elf::PT_LOAD && of.p_flags(LE).contains(elf::PF_X))
            .map(loaded)
            .take(MAX_CODE_SEGMENTS)
            .collect();
        let writable = programs
            .iter()
            .filter(|of| of.p_type(LE) == elf::PT_LOAD && of.p_flags(LE).contains(elf::PF_W))
            .map(|of| extent((of.p_vaddr(LE).into(), of.p_memsz(LE).into())))
            .take(MAX_CODE_SEGMENTS)
            .collect();
        let data_segments = programs
            .iter()
            .filter(|of| of.p_type(LE) == elf::PT_LOAD && !of.p_flags(LE).contains(elf::PF_X))
            .map(|of| (loaded(of), of.p_flags(LE).contains(elf::PF_W)))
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
        let table = |kind| {
            let symbols = sections.iter().find(|section| section.sh_type(LE) == kind)?;
            let names = sections.section(symbols.link(LE)).ok()?;
            Some((extent(symbols.file_range(LE)?), extent(names.file_range(LE)?)))
        };
        let exports = table(elf::SHT_DYNSYM).or_else(|| loaded_tables::symbols(programs, data));
        let symbol_sections = table(elf::SHT_SYMTAB).or(exports.clone());
        let eh_frame = sections.section_by_name(LE, b".eh_frame").and_then(|(_, section)| {
            Some((extent(section.file_range(LE)?), section.sh_addr(LE).into()))
        });
        let eh_frame = eh_frame.or_else(|| loaded_tables::eh_frame(programs, data));
        let named = |name: &'static str| {
            let (_, section) = sections.section_by_name(LE, name.as_bytes())?;
            let is_compressed = section.sh_flags(LE).contains(elf::SHF_COMPRESSED);
            Some(Section { name, bytes: extent(section.file_range(LE)?), is_compressed })
        };
        let first = programs.iter().find(|of| of.p_type(LE) == elf::PT_LOAD);
        let base = first.map_or(0, |of| of.p_vaddr(LE).into().wrapping_sub(of.file_range(LE).0));
        let has_all_symbols = sections.iter().any(|section| section.sh_type(LE) == elf::SHT_SYMTAB);
        let (is_64_bit, entry) = (header.is_type_64(), header.e_entry(LE).into());
        Some(Self {
            identity,
            build_id,
            is_64_bit,
            entry,
            segments,
            writable,
            data: data_segments,
            symbol_sections,
            exports,
            eh_frame,
            base,
            sections: SECTIONS.into_iter().filter_map(named).collect(),
            has_all_symbols,
            source: Source::Open(file),
        })
    }

    /// The address that the file's own tables use for an offset into its code.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.address_of(offset))
    }

    /// The file offset of the code at one of the file's own addresses.
    pub fn code_offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| offset_in(segment, address))
    }

    /// The same for writable data.
    pub fn data_offset_of(&self, address: u64) -> Option<u64> {
        let mut writable = self.data.iter().filter(|(_, is_writable)| *is_writable);
        writable.find_map(|(segment, _)| offset_in(segment, address))
    }

    /// The address of one of the `SECTIONS`.
    pub fn section_address(&self, name: &str) -> Option<u64> {
        let offset = self.extent(name)?.start;
        let mut loaded = self.data.iter().map(|(segment, _)| segment).chain(&self.segments);
        loaded.find_map(|segment| segment.address_of(offset))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.extent(name).is_some()
    }

    /// Each with whether it is code.
    pub fn loaded_segments(&self) -> impl Iterator<Item = (&CodeRange, bool)> {
        let data = self.data.iter().map(|(segment, _)| (segment, false));
        self.segments.iter().map(|code| (code, true)).chain(data).filter(|(of, _)| of.size > 0)
    }

    /// What is loaded at one of the file's own addresses.
    pub fn loaded_bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let offset = self.loaded_segments().find_map(|(segment, _)| offset_in(segment, address))?;
        self.read(offset..offset.checked_add(length)?)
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
            Source::Memory(all) => {
                return Some(all.get(range.start as usize..range.end as usize)?.into());
            }
        };
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, range.start).ok()?;
        (Identity::of(file)? == self.identity).then_some(bytes)
    }

    /// Gives its descriptor up. Should it be deleted and its process end, its names are lost.
    pub fn close(&mut self, mapped: &MappedFile, by: &Stamp) {
        self.source = Source::Mapped(mapped.clone(), *by);
    }

    /// Gives its descriptor up for a copy, if it is small.
    pub fn move_to_memory(&mut self) {
        let size = self.identity.size;
        if let Some(all) = (size <= MAX_COPIED_BYTES).then(|| self.read(0..size)).flatten() {
            self.source = Source::Memory(all);
        }
    }

    /// The content of one of the `SECTIONS`.
    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        self.read(self.extent(name)?)
    }

    fn extent(&self, name: &str) -> Option<Range<u64>> {
        let is_it = |section: &&Section| section.name == name && !section.is_compressed;
        self.sections.iter().find(is_it).map(|section| section.bytes.clone())
    }

    /// The content of one of the `SECTIONS` of a 64-bit file, which may be compressed.
    pub fn unpacked_section(&self, name: &str) -> Option<Vec<u8>> {
        let Section { bytes, is_compressed, .. } =
            self.sections.iter().find(|of| of.name == name)?;
        let bytes =
            self.read(Some(bytes.clone()).filter(|of| of.end - of.start <= MAX_DWARF_BYTES)?)?;
        if !is_compressed {
            return Some(bytes);
        }
        let (header, packed) = from_bytes::<elf::CompressionHeader64<LittleEndian>>(&bytes).ok()?;
        let size = Some(header.ch_size.get(LE)).filter(|&size| size <= MAX_DWARF_BYTES)?;
        let reader: Box<dyn Read> = match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            _ => return None,
        };
        let mut unpacked = Vec::with_capacity(size as usize);
        reader.take(size).read_to_end(&mut unpacked).ok().map(|_| unpacked)
    }

    pub fn is_go(&self) -> bool {
        self.has_section(".go.buildinfo")
    }

    /// The name of its separate debug file.
    pub fn debug_link(&self) -> Option<Vec<u8>> {
        let link = self.extent(".gnu_debuglink").filter(|range| range.end - range.start < 4096)?;
        Some(until_nul(&self.read(link)?).to_vec())
    }

    pub fn eh_frame(&self) -> Option<FrameSection> {
        let (range, address) = self.eh_frame.clone()?;
        Some(FrameSection { bytes: self.read(range)?, address: Some(address) })
    }

    /// Go has one, but its code is followed by frame pointer: only that leads from stack to stack.
    pub fn debug_frame(&self) -> Option<FrameSection> {
        let bytes = (!self.is_go()).then(|| self.section(".debug_frame"))??;
        Some(FrameSection { bytes, address: None })
    }

    /// The runtimes that it contains, at its own addresses. A program can hold one without exporting it.
    pub fn runtimes(&self, binary: u64, is_program: bool) -> Vec<LoadedRuntime> {
        let is_small = |(_, names): &(Range<u64>, Range<u64>)| {
            names.end - names.start <= MAX_SEARCHED_NAME_BYTES
        };
        let all = self.symbol_sections.clone().filter(|all| is_program && is_small(all));
        let (table, names) = all.or(self.exports.clone()).unwrap_or_default();
        let names = self.read(names).unwrap_or_default();
        let find = |language: &'static Language| {
            let wanted = language.description.symbols;
            let sections =
                wanted.iter().filter_map(|&name| Some((name.into(), self.section_address(name)?)));
            let mut symbols = Vec::from_iter(sections);
            if memmem::find(&names, wanted[0].as_bytes()).is_some() {
                let table = self.read(table.clone())?;
                let count = table.len() / size_of::<elf::Sym64<LittleEndian>>();
                let (table, _) =
                    slice_from_bytes::<elf::Sym64<LittleEndian>>(&table, count).ok()?;
                symbols.extend(table.iter().filter(|symbol| !symbol.is_undefined(LE)).filter_map(
                    |symbol| {
                        let name = until_nul(names.get(symbol.st_name(LE) as usize..)?);
                        language
                            .wants(name)
                            .then(|| (String::from_utf8_lossy(name).into(), symbol.st_value(LE)))
                    },
                ));
            }
            let runtime = LoadedRuntime { language, binary, symbols };
            runtime.address(wanted[0]).map(|_| runtime)
        };
        LANGUAGES.iter().filter(|_| self.is_64_bit).filter_map(find).collect()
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
            Some(match kind {
                SymbolKind::Function => table.with_twins(),
                SymbolKind::Variable => table.without_other_names(),
                SymbolKind::Callable | SymbolKind::Indirect => table,
            })
        };
        read().unwrap_or_default()
    }
}

fn offset_in(segment: &CodeRange, address: u64) -> Option<u64> {
    let distance = address.checked_sub(segment.address).filter(|&bytes| bytes < segment.size)?;
    segment.offset.checked_add(distance)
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
    let symbols = slice_from_bytes::<Symbol>(table, table.len() / size_of::<Symbol>()).ok()?.0;
    let entry = |symbol: &Symbol| {
        let is_wanted = match kind {
            SymbolKind::Function => [elf::STT_FUNC, elf::STT_NOTYPE].contains(&symbol.st_type()),
            SymbolKind::Variable => symbol.st_type() == elf::STT_OBJECT,
            SymbolKind::Callable => symbol.st_type() == elf::STT_FUNC,
            SymbolKind::Indirect => symbol.st_type() == elf::STT_GNU_IFUNC,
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
