//! Gives all mappings of one file the same [`Binary`], so that its tables are read once.

use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::{ModuleKind, Text, Tid};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::open::{Identity, Located, own_vdso};
use super::{Binary, BinaryId, Mapping};
use crate::raw::{MappedFile, Stamp};

/// Binaries that no process maps any more are kept for the next process that does.
const SPARE_BINARIES: usize = 24;
pub const ANONYMOUS: &[u8] = b"[anonymous]";
/// .NET maps its JIT code from a file, so as never to have it writable and executable at once.
const DOTNET_CODE: &[u8] = b"/memfd:doublemapper";
const VDSO: &[u8] = b"[vdso]";

#[derive(Default)]
pub struct Catalog {
    binaries: IndexMap<(Text, Option<Identity>), Rc<Binary>>,
    /// By path, inode and build id.
    imported: FxHashMap<(Text, u64, Vec<u8>), Rc<Binary>>,
    next_id: u64,
    /// Looking for unmapped binaries takes a pass over all, so it waits until there are so many.
    next_sweep_at: usize,
}

impl Catalog {
    /// Opens the file now, while it exists. It is parsed when a stack first needs it.
    pub fn resolve(&mut self, mapped: &MappedFile, by: &Stamp) -> Mapping {
        let file = self.resolve_file(mapped, by);
        let Some(Range { start, end }) = mapped.code_copy else { return file };
        match file.binary.code_offset(start - mapped.start..end - mapped.start) {
            Some(file_offset) => Mapping { start, end, file_offset, ..file },
            None => self.resolve_file(&MappedFile { start, end, inode: 0, ..mapped.clone() }, by),
        }
    }

    fn resolve_file(&mut self, mapped: &MappedFile, by: &Stamp) -> Mapping {
        let MappedFile { start, end, .. } = *mapped;
        let path = mapped.path.as_bytes();
        // A 32-bit process has another vDSO, and has it below 4 GiB.
        let (file_offset, binary) = if path == VDSO && start > u32::MAX.into() {
            (0, self.binary(ModuleKind::File, VDSO, None, (mapped, by), own_vdso))
        } else if mapped.inode == 0 || path.starts_with(DOTNET_CODE) {
            (start, self.binary(ModuleKind::Anonymous, ANONYMOUS, None, (mapped, by), || None))
        } else {
            let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
            let located = Located::find(mapped, by);
            let identity = located.as_ref().map(|located| located.identity);
            (
                mapped.file_offset,
                self.binary(ModuleKind::File, path, identity, (mapped, by), || located?.open()),
            )
        };
        Mapping { start, end, file_offset, binary }
    }

    /// The same for a mapping of an imported recording, whose process is long gone.
    pub fn resolve_imported(
        &mut self,
        mapped: &MappedFile,
        build_id: &[u8],
        open: impl FnOnce() -> Option<File>,
    ) -> Mapping {
        let MappedFile { start, end, inode, .. } = *mapped;
        let path = mapped.path.as_bytes();
        let is_file = path == VDSO
            || path.starts_with(b"/") && !path.starts_with(b"//") && !path.starts_with(DOTNET_CODE);
        let (kind, path, file_offset) = match is_file {
            true => (ModuleKind::File, path, if path == VDSO { 0 } else { mapped.file_offset }),
            false => (ModuleKind::Anonymous, ANONYMOUS, start),
        };
        let binary =
            self.imported.entry((Text::new(path), inode, build_id.to_vec())).or_insert_with(|| {
                self.next_id += 1;
                let file = is_file.then(open).flatten();
                let mut binary =
                    Binary::new(BinaryId(self.next_id), kind, Text::new(path), file, Tid(0));
                binary.stated_build_id = build_id.to_vec();
                binary.into()
            });
        Mapping { start, end, file_offset, binary: binary.clone() }
    }

    fn binary(
        &mut self,
        kind: ModuleKind,
        path: &[u8],
        identity: Option<Identity>,
        (mapped, by): (&MappedFile, &Stamp),
        open: impl FnOnce() -> Option<File>,
    ) -> Rc<Binary> {
        let key = (Text::new(path), identity);
        if let Some(binary) = self.binaries.get(&key) {
            return binary.clone();
        }
        self.close_unmapped();
        self.next_id += 1;
        let new = |file| Binary::new(BinaryId(self.next_id), kind, key.0.clone(), file, by.tid);
        let mut binary = new(open());
        // It was overwritten between being found and being read.
        if identity.is_some_and(|found| binary.identity().is_some_and(|read| read != found)) {
            binary = new(None);
        }
        let share_of_descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        if identity.is_some() && self.binaries.len() as u64 >= share_of_descriptors {
            binary.close(mapped, by);
        }
        let binary = Rc::new(binary);
        self.binaries.insert(key, binary.clone());
        binary
    }

    /// Closes the oldest ones. An open descriptor also keeps a deleted file's space in use.
    fn close_unmapped(&mut self) {
        if self.binaries.len() < self.next_sweep_at {
            return;
        }
        let is_unmapped = |binary: &Rc<Binary>| Rc::strong_count(binary) == 1;
        let unmapped = self.binaries.values().filter(|binary| is_unmapped(binary)).count();
        let mut excess = unmapped.saturating_sub(SPARE_BINARIES);
        self.binaries.retain(|_, binary| {
            let close = excess > 0 && is_unmapped(binary);
            excess -= usize::from(close);
            !close
        });
        self.next_sweep_at = self.binaries.len() + self.binaries.len() / 8;
    }
}
