//! The executable mappings of one process.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use offtrace_format::{Nanos, Pid};

use super::jit_map::Entry;
use super::{Binary, Call, JitMap, Rule};
use crate::base::raw::MappedFile;
use crate::inspect::runtime::language::ProcessRuntimes;

/// Only `[vsyscall]` lies above this.
const KERNEL_HALF: u64 = 1 << 63;

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub binary: Rc<Binary>,
}

impl Mapping {
    /// Where the file's first byte would lie.
    fn base(&self) -> u64 {
        self.start.wrapping_sub(self.file_offset)
    }
}

/// A code address, in terms that hold in every process that maps the binary.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub binary: &'a Binary,
    pub offset: u64,
    /// In this process.
    pub address: u64,
    pub is_return: bool,
}

impl Location<'_> {
    /// A return address can lie just past its function, so the call before it is looked up.
    pub fn lookup_offset(&self) -> u64 {
        self.offset.saturating_sub(self.is_return.into())
    }

    /// How its frame leads to the caller.
    #[inline]
    pub fn rule(&self) -> Rc<Rule> {
        self.binary.rule(self.offset, self.is_return)
    }

    /// It is JIT code, or one of the stubs that V8 compiles ahead of time to the same conventions.
    pub fn is_generated(&self) -> bool {
        let is_stub = |(_, name): (_, &[u8])| name.starts_with(b"Builtins_");
        !self.binary.is_elf() || self.binary.symbol(self.lookup_offset()).is_some_and(is_stub)
    }

    /// The call that ends here, if there is one.
    pub fn call(self) -> Option<Call> {
        self.binary.call_before(self.offset)
    }
}

/// The code of one process at one time.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub space: &'a AddressSpace,
    pub jit: Option<&'a JitMap>,
    pub time: Nanos,
}

impl<'a> Code<'a> {
    pub fn jit_entry(&self, location: &Location) -> Option<&'a Entry> {
        let jit = self.jit.filter(|_| !location.binary.is_elf())?;
        jit.find(location.address.saturating_sub(location.is_return.into()), self.time)
    }
}

/// By start, and without overlap. A child shares it until either side maps something.
#[derive(Clone, Default)]
pub struct AddressSpace {
    mappings: Rc<BTreeMap<u64, Mapping>>,
    /// Some of its code is not from an ELF file.
    pub has_jit_code: bool,
    pub runtimes: Option<Arc<ProcessRuntimes>>,
    /// Its binaries lie on several file systems.
    pub spans_file_systems: bool,
    /// The device of its first binary.
    device: Option<u64>,
    pub next_unload_search: Nanos,
    unloaded: Option<Unloaded>,
}

/// Libraries that `/proc` no longer listed. Samples from before that are still on their way.
#[derive(Clone)]
struct Unloaded {
    /// A child that was forked earlier may still have them.
    pid: Pid,
    read_at: Nanos,
    starts: Vec<u64>,
}

impl AddressSpace {
    /// The kernel reports no unmapping, so a new mapping replaces whatever it covers. Returns
    /// whether an address now stands for other code than before.
    pub fn insert(&mut self, new: Mapping) -> bool {
        if new.start >= new.end {
            return false;
        }
        self.has_jit_code |= !new.binary.is_elf() && new.start < KERNEL_HALF;
        if let Some(device) = new.binary.device() {
            self.spans_file_systems |= *self.device.get_or_insert(device) != device;
        }
        if let Some(unloaded) = &mut self.unloaded {
            unloaded.starts.retain(|start| !(new.start..new.end).contains(start));
        }
        let mapped = new.file_offset..new.file_offset.saturating_add(new.end - new.start);
        for runtime in new.binary.runtimes(mapped, new.start) {
            if let Some(all) =
                self.runtimes.as_deref().unwrap_or(&ProcessRuntimes::default()).with(runtime)
            {
                self.runtimes = Some(all.into());
            }
        }
        let mappings = Rc::make_mut(&mut self.mappings);
        let mut is_change = false;
        while let Some((&start, _)) =
            mappings.range(..new.end).next_back().filter(|(_, old)| old.end > new.start)
            && let Some(old) = mappings.remove(&start)
        {
            // A change of protection is reported like a new mapping.
            is_change |= (old.binary.id, old.base()) != (new.binary.id, new.base());
            if old.end > new.end {
                let file_offset = new.end.wrapping_sub(old.base());
                mappings.insert(new.end, Mapping { start: new.end, file_offset, ..old.clone() });
            }
            if old.start < new.start {
                mappings.insert(start, Mapping { end: new.start, ..old });
            }
        }
        mappings.insert(new.start, new);
        is_change
    }

    /// No record tells of a `dlclose`. `listed` is what `/proc` showed for `pid`, in order.
    pub fn note_unloaded(&mut self, pid: Pid, listed: &[MappedFile], read_at: Nanos) {
        let listed = Vec::from_iter(
            listed.iter().map(|of| of.code_copy.clone().unwrap_or(of.start..of.end)),
        );
        let is_gone = |mapping: &&Mapping| {
            let next = listed.get(listed.partition_point(|code| code.end <= mapping.start));
            mapping.binary.is_elf() && next.is_none_or(|code| code.start >= mapping.end)
        };
        // A process that has just ended lists nothing.
        if !listed.is_empty() && self.unloaded.is_none() {
            let starts = self.mappings.values().filter(is_gone).map(|of| of.start).collect();
            self.unloaded = Some(Unloaded { pid, read_at, starts });
        }
    }

    pub fn remove_unloaded(&mut self, pid: Pid, now: Nanos) {
        let due = self.unloaded.take_if(|of| of.read_at <= now).filter(|of| of.pid == pid);
        for start in due.into_iter().flat_map(|of| of.starts) {
            Rc::make_mut(&mut self.mappings).remove(&start);
        }
    }

    pub fn location(&self, address: u64, is_return: bool) -> Option<Location<'_>> {
        let inside = address.checked_sub(is_return.into())?;
        let (_, mapping) = self.mappings.range(..=inside).next_back()?;
        (inside < mapping.end).then(|| Location {
            binary: &mapping.binary,
            offset: mapping.file_offset.wrapping_add(address - mapping.start),
            address,
            is_return,
        })
    }

    /// The binary whose `.data` or `.bss` holds `address`, and what its own tables call that place.
    /// Those lie at a fixed distance behind its code.
    #[inline]
    pub fn data_location(&self, address: u64) -> Option<(&Binary, u64)> {
        let (_, code) = self.mappings.range(..=address).next_back()?;
        let mapped = code.file_offset..code.file_offset.saturating_add(code.end - code.start);
        Some((&code.binary, code.binary.data_address(mapped, address - code.start)?))
    }

    /// The bits that a code address can have. On aarch64, the ones above hold a signature.
    pub fn address_mask(&self) -> u64 {
        let highest =
            self.mappings.last_key_value().map_or(u64::MAX, |(_, mapping)| mapping.end - 1);
        u64::MAX >> (highest | 1).leading_zeros()
    }
}

#[cfg(test)]
mod tests {
    use offtrace_format::ModuleKind;

    use super::super::BinaryId;
    use super::*;

    #[test]
    fn a_new_mapping_cuts_a_hole_into_an_old_one() {
        let mapping = |start, end, id| {
            let binary = Rc::new(Binary::new(
                BinaryId(id),
                ModuleKind::File,
                "lib".into(),
                None,
                Default::default(),
            ));
            Mapping { start, end, file_offset: 0x1000, binary }
        };
        let mut space = AddressSpace::default();
        assert!(!space.insert(mapping(100, 400, 1)));
        assert!(!space.insert(mapping(100, 150, 1)), "the same code with other rights");
        let parent = space.clone();
        assert!(space.insert(mapping(200, 300, 2)));

        let find = |space: &AddressSpace, address, is_return| {
            space
                .location(address, is_return)
                .map(|location| (location.binary.id.0, location.offset - 0x1000))
        };
        assert_eq!(find(&space, 99, false), None);
        assert_eq!(find(&space, 199, false), Some((1, 99)));
        assert_eq!(find(&space, 200, false), Some((2, 0)));
        assert_eq!(find(&space, 200, true), Some((1, 100)));
        assert_eq!(find(&space, 350, false), Some((1, 250)));
        assert_eq!(find(&space, 400, false), None);
        assert_eq!(find(&parent, 250, false), Some((1, 150)));
    }
}
