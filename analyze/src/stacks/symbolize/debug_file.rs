//! An ELF file on this machine that has a module's build id, and what it can tell.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use addr2line::Loader;
use object::elf::{ELFMAG, FileHeader32, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind,
};
use offtrace_format::{CodeRange, Module, ModuleKind};

use super::twins;

/// Bounds the work on debug data that is broken.
const MAX_INLINE_DEPTH: usize = 128;

/// What the headers of a file say.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub has_dwarf: bool,
    /// The size of its symbol tables.
    pub symbol_bytes: u64,
    /// The name in `.gnu_debuglink`.
    pub link: Option<String>,
    /// The path and build id of the file that `dwz` moved shared debug data to.
    pub supplement: Option<(String, Vec<u8>)>,
    /// Empty unless the file holds the code itself.
    pub code: Vec<CodeRange>,
}

impl Candidate {
    pub fn inspect(path: &Path) -> Option<Self> {
        let cache = ReadCache::new(open(path)?);
        let elf = object::File::parse(&cache).ok()?;
        let size = |name| {
            let range = elf.section_by_name(name).and_then(|section| section.file_range());
            range.map_or(0, |(_, size)| size)
        };
        let has = |name| size(name) > 0;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let code = elf.segments().filter(|_| has(".text")).map(|segment| {
            let (offset, size) = segment.file_range();
            CodeRange { offset, size, address: segment.address() }
        });
        Some(Self {
            path: path.to_owned(),
            build_id: elf.build_id().ok()??.to_vec(),
            has_dwarf: has(".debug_info") || has(".zdebug_info"),
            symbol_bytes: size(".symtab").saturating_add(size(".dynsym")),
            link: elf.gnu_debuglink().ok().flatten().map(|(name, _)| text(name)),
            supplement: elf
                .gnu_debugaltlink()
                .ok()
                .flatten()
                .map(|(path, id)| (text(path), id.to_vec())),
            code: code.collect(),
        })
    }
}

/// An ELF file whose sections cannot be listed. The list comes last, so most often it is cut short.
pub struct DamagedFile {
    pub path: PathBuf,
    /// It lies near the start, and may have survived.
    pub build_id: Option<Vec<u8>>,
}

impl DamagedFile {
    pub fn inspect(path: &Path) -> Option<Self> {
        let (mut file, mut magic) = (open(path)?, [0; 4]);
        file.read_exact(&mut magic).ok().filter(|()| magic == ELFMAG)?;
        let cache = ReadCache::new(file);
        object::File::parse(&cache).err()?;
        let build_id = noted_build_id::<FileHeader64<Endianness>>(&cache)
            .or_else(|| noted_build_id::<FileHeader32<Endianness>>(&cache));
        Some(Self { path: path.to_owned(), build_id })
    }
}

fn noted_build_id<Header: FileHeader>(data: &ReadCache<File>) -> Option<Vec<u8>> {
    let header = Header::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?.iter();
    let notes = segments.filter_map(|segment| segment.notes(endian, data).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let note = notes.find(|of| of.name() == b"GNU" && of.n_type(endian) == NT_GNU_BUILD_ID)?;
    Some(note.desc().to_vec())
}

/// The path may come from a trace, and opening a FIFO would hang.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// One function at an address.
#[derive(Default)]
pub struct SourceFrame {
    /// Not demangled.
    pub name: Option<String>,
    pub source: Option<(Rc<str>, u32)>,
}

struct Symbol {
    start: u64,
    size: u64,
    name: Box<str>,
}

pub struct DebugFile {
    pub file: Candidate,
    supplement: Option<PathBuf>,
    dwarf: OnceCell<Option<Loader>>,
    symbols: OnceCell<Vec<Symbol>>,
    kernel_text: OnceCell<Option<u64>>,
}

impl DebugFile {
    pub fn new(file: Candidate, supplement: Option<PathBuf>) -> Self {
        let (dwarf, symbols, kernel_text) = Default::default();
        Self { file, supplement, dwarf, symbols, kernel_text }
    }

    pub fn address_of(&self, module: &Module, offset: u64) -> Option<u64> {
        if module.kind == ModuleKind::Kernel {
            let text = || self.read(|elf| Some(elf.symbol_by_name("_stext")?.address()));
            return self.kernel_text.get_or_init(text).and_then(|text| text.checked_add(offset));
        }
        let code = if module.code.is_empty() { &self.file.code } else { &module.code };
        code.iter().find_map(|range| range.address_of(offset))
    }

    /// The function at `address`, then those inlined into it.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        let load = || Loader::new_with_sup(&self.file.path, self.supplement.as_ref()).ok();
        let dwarf = self.dwarf.get_or_init(|| self.file.has_dwarf.then(load)?);
        let Some(Ok(mut found)) = dwarf.as_ref().map(|dwarf| dwarf.find_frames(address)) else {
            return frames;
        };
        loop {
            match found.next() {
                Ok(Some(frame)) if frames.len() < MAX_INLINE_DEPTH => frames.push(SourceFrame {
                    name: frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned())),
                    source: frame.location.and_then(|at| Some((at.file?.into(), at.line?))),
                }),
                Ok(None) => break,
                // Half of the list would put an inlined function in the place of its caller.
                _ => return Vec::new(),
            }
        }
        frames.reverse();
        frames
    }

    /// Its DWARF was needed, and could not be loaded.
    pub fn has_failed(&self) -> bool {
        self.file.has_dwarf && self.dwarf.get().is_some_and(Option::is_none)
    }

    /// The start and name of the symbol that covers `address`. `Loader` only knows the nearest.
    pub fn symbol(&self, address: u64) -> Option<(u64, String)> {
        let symbols = self.symbols.get_or_init(|| self.read(read_symbols).unwrap_or_default());
        let before = &symbols[..symbols.partition_point(|symbol| symbol.start <= address)];
        let group = before.chunk_by(|a, b| a.start == b.start).next_back()?;
        let best = group.iter().find(|symbol| address - symbol.start < symbol.size)?;
        let same = group.iter().filter(|symbol| symbol.size == best.size);
        Some((best.start, twins::join(same.map(|symbol| &*symbol.name))))
    }

    fn read<T>(&self, take: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(File::open(&self.file.path).ok()?);
        take(&object::File::parse(&cache).ok()?)
    }
}

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

fn read_symbols(elf: &Elf) -> Option<Vec<Symbol>> {
    let functions = elf.symbols().chain(elf.dynamic_symbols());
    let functions = functions.filter(|of| of.kind() == SymbolKind::Text && of.size() > 0);
    let symbol = |of: object::Symbol<_>| {
        Some(Symbol { start: of.address(), size: of.size(), name: of.name().ok()?.into() })
    };
    let mut symbols: Vec<Symbol> = functions.filter_map(symbol).collect();
    // Of several names for one function, the public one has the fewest leading underscores.
    let underscores = |name: &str| name.bytes().take_while(|&byte| byte == b'_').count();
    let rank = |symbol: &Symbol| (symbol.start, underscores(&symbol.name), symbol.name.len());
    symbols.sort_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
    Some(symbols)
}
