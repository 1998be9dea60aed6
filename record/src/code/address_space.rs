//! The executable mappings of one process.

use std::rc::Rc;

use offtrace_format::Nanos;

use super::jit_map::Entry;
use super::{Binary, JitMap};

/// Only `[vsyscall]` lies above this.
const KERNEL_HALF: u64 = 1 << 63;

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub binary: Rc<Binary>,
}

/// A code address, in terms that hold in every process that maps the binary.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub binary: &'a Binary,
    pub offset: u64,
    /// In this process.
    pub address: u64,
    pub is_return: bool,
}

impl Site<'_> {
    /// A return address can lie just past its function, so the call before it is looked up.
    pub fn lookup_offset(&self) -> u64 {
        self.offset.saturating_sub(self.is_return.into())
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
    pub fn jit_entry(&self, site: &Site) -> Option<&'a Entry> {
        let jit = self.jit.filter(|_| !site.binary.is_elf())?;
        jit.find(site.address.saturating_sub(site.is_return.into()), self.time)
    }
}

/// Sorted and without overlap. A child shares it until either side maps something.
#[derive(Clone, Default)]
pub struct AddressSpace {
    mappings: Rc<Vec<Mapping>>,
    /// Some of its code is not from an ELF file.
    pub has_jit_code: bool,
}

impl AddressSpace {
    /// The kernel reports no unmapping, so a new mapping replaces whatever it covers.
    pub fn insert(&mut self, new: Mapping) {
        if new.start >= new.end {
            return;
        }
        self.has_jit_code |= !new.binary.is_elf() && new.start < KERNEL_HALF;
        let mappings = Rc::make_mut(&mut self.mappings);
        let first = mappings.partition_point(|old| old.end <= new.start);
        let after = mappings.partition_point(|old| old.start < new.end);
        let covered = &mappings[first..after];
        let before_new = covered.first().filter(|old| old.start < new.start);
        let before_new = before_new.map(|old| Mapping { end: new.start, ..old.clone() });
        let after_new = covered.last().filter(|old| old.end > new.end).map(|old| Mapping {
            start: new.end,
            file_offset: old.file_offset.wrapping_add(new.end - old.start),
            ..old.clone()
        });
        mappings.splice(first..after, [before_new, Some(new), after_new].into_iter().flatten());
    }

    pub fn site(&self, address: u64, is_return: bool) -> Option<Site<'_>> {
        let inside = address.checked_sub(is_return.into())?;
        let mapping =
            self.mappings.get(self.mappings.partition_point(|mapping| mapping.end <= inside))?;
        (mapping.start <= inside).then(|| Site {
            binary: &mapping.binary,
            offset: mapping.file_offset.wrapping_add(address - mapping.start),
            address,
            is_return,
        })
    }

    /// The bits that a code address can have. On aarch64, the ones above hold a signature.
    pub fn address_mask(&self) -> u64 {
        let highest = self.mappings.last().map_or(u64::MAX, |mapping| mapping.end - 1);
        u64::MAX >> (highest | 1).leading_zeros()
    }
}

#[cfg(test)]
mod tests {
    use offtrace_format::ModuleKind;

    use super::*;
    use crate::code::BinaryId;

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
        space.insert(mapping(100, 400, 1));
        let parent = space.clone();
        space.insert(mapping(200, 300, 2));

        let find = |space: &AddressSpace, address, is_return| {
            space.site(address, is_return).map(|site| (site.binary.id.0, site.offset - 0x1000))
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
