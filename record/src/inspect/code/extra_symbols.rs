//! Symbols that a stripped binary does not hold itself, but the host has: MiniDebugInfo, and debug
//! files with the same build id.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use super::elf::{Elf, SymbolKind, build_id_path};
use super::open::{follow_in_root, reopen};
use super::symbol_table::SymbolTable;

const MAX_UNPACKED_BYTES: u64 = 64 << 20;
/// What xz's strongest preset needs, in KiB.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;

/// `root` is that of a process that maps the binary.
pub fn find(elf: &Elf, path: &[u8], root: &str, kind: SymbolKind) -> Option<SymbolTable> {
    debug_file(elf, path, root).or_else(|| mini_debug_info(elf)).map(|found| found.symbols(kind))
}

pub fn debug_file(elf: &Elf, path: &[u8], root: &str) -> Option<Elf> {
    let places = debug_paths(elf, Path::new(OsStr::from_bytes(path)))?;
    let files = [root, "/"]
        .into_iter()
        .flat_map(|root| places.iter().filter_map(move |path| follow_in_root(root, path)));
    let mut files = files.filter_map(|handle| Elf::open(reopen(&handle)?));
    files.find(|found| found.build_id == elf.build_id)
}

fn debug_paths(elf: &Elf, path: &Path) -> Option<Vec<PathBuf>> {
    let stem = build_id_path(&elf.build_id)?;
    let system = Path::new("usr/lib/debug");
    let mut paths = vec![system.join(format!("{stem}.debug"))];
    if let (Some(link), Some(folder)) =
        (elf.debug_link(), path.parent().and_then(|folder| folder.strip_prefix("/").ok()))
    {
        let folders = [folder.to_owned(), folder.join(".debug"), system.join(folder)];
        paths.extend(folders.map(|folder| folder.join(OsStr::from_bytes(&link))));
    }
    Some(paths)
}

/// An ELF file with only a symbol table, packed with xz into `.gnu_debugdata`.
fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let packed = elf.section(".gnu_debugdata")?;
    let mut file = File::from(memfd_create("debugdata", MemfdFlags::CLOEXEC).ok()?);
    let unpacked = lzma_rust2::XzReader::new_mem_limit(packed.as_slice(), false, MAX_XZ_MEMORY_KIB);
    io::copy(&mut unpacked.take(MAX_UNPACKED_BYTES), &mut file).ok()?;
    Elf::open(file)
}
