//! Gives all mappings of one file the same [`Binary`], so that its tables are read once.

use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::{ModuleKind, Nanos, Pid, Text, Tid};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, getrlimit};

use super::open::{Identity, Located, own_vdso};
use super::{AddressSpace, Binary, BinaryId, Mapping};
use crate::base::host::clock;
use crate::base::raw::{MappedFile, Stamp};

/// The eBPF programs, their links and their maps take about so many.
const OWN_DESCRIPTORS: u64 = 128;
/// Binaries that no process maps any more are kept for the next process that does.
const SPARE_BINARIES: usize = 24;
/// But only for one or two of these, because an open file keeps its volume from being unmounted.
const RELEASE_INTERVAL: Nanos = Nanos::from_millis(1000);
/// In each interval, so much time goes into looking for libraries that were unloaded.
const UNLOAD_SEARCH_TIME: Nanos = Nanos::from_millis(2);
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
    next_release: Nanos,
    /// Those that nothing has mapped since the last release.
    unused: FxHashSet<BinaryId>,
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
            self.unused.remove(&binary.id);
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
        let share_of_descriptors =
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(OWN_DESCRIPTORS)
                / 4;
        if identity.is_some() && self.binaries.len() as u64 >= share_of_descriptors {
            binary.close(mapped, by);
        }
        let binary = Rc::new(binary);
        self.binaries.insert(key, binary.clone());
        binary
    }

    /// Closes the files that no process maps any more. All records up to `now` have been joined.
    /// `read_mappings` lists what a process can execute at this moment.
    pub fn release_files<'a>(
        &mut self,
        now: Nanos,
        spaces: impl Iterator<Item = (Pid, &'a mut AddressSpace)>,
        mut read_mappings: impl FnMut(Pid) -> Vec<MappedFile>,
    ) {
        if now < self.next_release || self.binaries.is_empty() {
            return;
        }
        self.next_release = now + RELEASE_INTERVAL;
        // A volume that holds all of a process's code is busy for as long as that lives.
        let mut spaces = Vec::from_iter(spaces.filter(|(_, space)| space.spans_file_systems));
        spaces.iter_mut().for_each(|(pid, space)| space.remove_unloaded(*pid, now));
        spaces.sort_by_key(|(_, space)| space.next_unload_search);
        let deadline = clock::now() + UNLOAD_SEARCH_TIME;
        for (pid, space) in spaces {
            let began = clock::now();
            if began > deadline || began < space.next_unload_search {
                break;
            }
            let listed = read_mappings(pid);
            let ended = clock::now();
            space.note_unloaded(pid, &listed, ended);
            // Reading holds the target's mmap lock, for longer the more it has mapped.
            space.next_unload_search = ended + Nanos((ended - began).0.saturating_mul(200));
        }

        let unused_before = std::mem::take(&mut self.unused);
        self.binaries.retain(|(_, identity), binary| {
            let is_unused = identity.is_some() && Rc::strong_count(binary) == 1;
            self.unused.extend(is_unused.then_some(binary.id));
            !(is_unused && unused_before.contains(&binary.id))
        });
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
