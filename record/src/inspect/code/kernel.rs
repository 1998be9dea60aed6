//! Names kernel addresses, from `/proc/kallsyms`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use crate::base::host::kallsyms::parse_line;
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use offtrace_format::{Module, ModuleKind, Text};

use super::symbol_table::{Entry, SymbolTable};

/// The kernel's own text, or a loaded module.
struct Region {
    range: Range<u64>,
    /// `None` is the kernel itself.
    module: Option<String>,
}

#[derive(Default)]
pub struct KernelSymbols {
    table: SymbolTable,
    regions: Vec<Region>,
    /// What turns a recorded address into one of the table.
    shift: u64,
    build_id: Vec<u8>,
}

/// A kernel address. Offsets count from the module's start, which hides where the kernel lies.
pub struct KernelLocation<'a> {
    region: Option<&'a Region>,
    kernel_build_id: &'a [u8],
    pub offset: u64,
    pub symbol: Option<(Range<u64>, &'a [u8])>,
}

impl KernelSymbols {
    /// Without `CAP_SYSLOG` every address reads as 0, and nothing gets a name.
    pub fn load() -> Self {
        let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
        File::open("/proc/kallsyms")
            .map(|file| Self {
                build_id: Self::own_build_id().unwrap_or_default(),
                ..Self::parse(BufReader::new(file), &modules, "").0
            })
            .unwrap_or_default()
    }

    /// For a recording in which the symbol `reference` lay at `address`. Modules get no names: they
    /// may have been loaded elsewhere since.
    pub fn of_recording(
        kallsyms: impl BufRead,
        reference: &str,
        address: u64,
        build_id: Vec<u8>,
    ) -> Option<Self> {
        let (symbols, listed) = Self::parse(kallsyms, "", reference);
        Some(Self {
            shift: listed.filter(|_| address != 0)?.wrapping_sub(address),
            build_id,
            ..symbols
        })
    }

    pub fn own_build_id() -> Option<Vec<u8>> {
        build_id(&fs::read("/sys/kernel/notes").ok()?)
    }

    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    /// Whether this process is shown addresses, without reading all of them.
    pub fn are_visible() -> bool {
        let Ok(file) = File::open("/proc/kallsyms") else { return false };
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        let mut code = lines.filter_map(|line| Some(parse_line(&line)?.0));
        code.next().is_some_and(|address| address != 0)
    }

    /// Also returns the address of the symbol `wanted`.
    fn parse(mut kallsyms: impl BufRead, modules: &str, wanted: &str) -> (Self, Option<u64>) {
        let mut found = None;
        let (mut entries, mut names) = (Vec::new(), Vec::new());
        let mut text = 0..0;
        let mut line = String::new();
        while kallsyms.read_line(&mut line).is_ok_and(|bytes| bytes > 0) {
            let symbol = parse_line(&line);
            found = found.or(symbol
                .filter(|&(address, name)| address != 0 && name == wanted)
                .map(|(address, _)| address));
            match symbol {
                None | Some((0, _)) => {}
                Some((address, "_stext")) => text.start = address,
                Some((address, "_etext")) => text.end = address,
                Some((start, name)) => {
                    entries.push(Entry { start, size: 0, name_at: names.len() as u32 });
                    names.extend(name.bytes().chain([0]));
                }
            }
            line.clear();
        }
        let mut regions = vec![Region { range: text, module: None }];
        regions.extend(modules.lines().filter_map(parse_module));

        // kallsyms has no sizes: a function ends where the next begins, or with its region.
        entries.sort_by_key(|entry| entry.start);
        let mut next_start = u64::MAX;
        for aliases in entries.chunk_by_mut(|a, b| a.start == b.start).rev() {
            let start = aliases[0].start;
            let region = regions.iter().find(|region| region.range.contains(&start));
            let size = region.map_or(0, |region| region.range.end.min(next_start) - start);
            aliases.iter_mut().for_each(|entry| entry.size = size.try_into().unwrap_or(0));
            next_start = start;
        }
        (Self { table: SymbolTable::new(entries, names), regions, ..Self::default() }, found)
    }

    pub fn location(&self, address: u64, is_return: bool) -> KernelLocation<'_> {
        let address = address.wrapping_add(self.shift);
        let inside = address.saturating_sub(is_return.into());
        let Some(region) = self.regions.iter().find(|region| region.range.contains(&inside)) else {
            return KernelLocation { region: None, kernel_build_id: &[], offset: 0, symbol: None };
        };
        let base = region.range.start;
        let symbol = self.table.find(inside).filter(|(range, _)| range.start >= base);
        let symbol = symbol.map(|(range, name)| (range.start - base..range.end - base, name));
        KernelLocation {
            region: Some(region),
            kernel_build_id: &self.build_id,
            offset: address - base,
            symbol,
        }
    }

    pub fn starts_function(&self, address: u64) -> bool {
        let address = address.wrapping_add(self.shift);
        self.table.find(address).is_some_and(|(range, _)| range.start == address)
    }
}

impl KernelLocation<'_> {
    /// `None` for an address outside all known code, such as an eBPF program's.
    pub fn module_name(&self) -> Option<&str> {
        Some(self.region?.module.as_deref().unwrap_or("kernel"))
    }

    pub fn module(&self) -> Option<Module> {
        let build_id = match &self.region?.module {
            None => self.kernel_build_id.to_vec(),
            Some(name) => {
                let notes = fs::read(format!("/sys/module/{name}/notes/.note.gnu.build-id"));
                notes.ok().and_then(|notes| build_id(&notes)).unwrap_or_default()
            }
        };
        let path = Text::new(format!("[{}]", self.module_name()?));
        Some(Module { kind: ModuleKind::Kernel, path, build_id, code: Vec::new() })
    }
}

fn parse_module(line: &str) -> Option<Region> {
    let fields: Vec<&str> = line.split(' ').collect();
    let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
    let end = start.checked_add(fields[1].parse().ok()?).filter(|_| start != 0)?;
    Some(Region { range: start..end, module: Some(fields[0].to_owned()) })
}

fn build_id(notes: &[u8]) -> Option<Vec<u8>> {
    super::elf::build_id(
        NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, notes).ok()?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_with_its_region() {
        let kallsyms = "1000 T _stext\n1000 T first\n10f0 t __pfx_second\n1100 t second\n\
                        1200 T _etext\n1300 D data\n5000 t in_module\t[xfs]\n9000 t bpf_prog_1\t[bpf]\n";
        let (symbols, _) =
            KernelSymbols::parse(kallsyms.as_bytes(), "xfs 256 1 - Live 0x5000\n", "");
        let name = |address, is_return| {
            let location = symbols.location(address, is_return);
            let name = str::from_utf8(location.symbol.clone()?.1).unwrap();
            Some(format!("{} {name} {:#x}", location.module_name()?, location.offset))
        };
        assert_eq!(name(0x1100, true).unwrap(), "kernel first 0x100");
        assert_eq!(name(0x1100, false).unwrap(), "kernel second 0x100");
        assert_eq!(name(0x5010, true).unwrap(), "xfs in_module 0x10");
        for outside in [0x1200, 0x1300, 0x5100, 0x9001] {
            assert_eq!(name(outside, false), None, "{outside:#x}");
        }
    }
}
