//! A map for the ids that every event is looked up by.

use std::cell::Cell;
use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use indexmap::IndexMap;
use offtrace_format::{Pid, Tid};
use rustc_hash::FxBuildHasher;

/// A key whose lowest bits tell it from those that are in use at the same time.
pub trait DenseKey: Copy + Hash + Eq {
    fn low_bits(self) -> usize;
}

impl DenseKey for Tid {
    fn low_bits(self) -> usize {
        self.0 as usize
    }
}

impl DenseKey for Pid {
    fn low_bits(self) -> usize {
        self.0 as usize
    }
}

impl DenseKey for u32 {
    fn low_bits(self) -> usize {
        self as usize
    }
}

impl DenseKey for u64 {
    fn low_bits(self) -> usize {
        self as usize
    }
}

/// The values lie in one array. A key's lowest bits lead to the position where it was last found,
/// so it is hashed only when it has moved, or when another key with those bits came in between.
pub struct DenseMap<K, V, const HINTS: usize = 4096> {
    entries: IndexMap<K, V, FxBuildHasher>,
    hints: [Cell<u32>; HINTS],
}

impl<K, V, const HINTS: usize> Default for DenseMap<K, V, HINTS> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), hints: [const { Cell::new(0) }; HINTS] }
    }
}

impl<K: DenseKey, V, const HINTS: usize> DenseMap<K, V, HINTS> {
    #[inline(always)]
    fn position(&self, key: K) -> Option<usize> {
        let hint = self.hints[key.low_bits() % HINTS].get() as usize;
        match self.entries.get_index(hint) {
            Some((found, _)) if *found == key => Some(hint),
            _ => self.search(key),
        }
    }

    #[inline(never)]
    fn search(&self, key: K) -> Option<usize> {
        let position = self.entries.get_index_of(&key)?;
        self.hints[key.low_bits() % HINTS].set(position as u32);
        Some(position)
    }

    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.position(*key).map(|position| &self.entries[position])
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.position(*key).map(|position| &mut self.entries[position])
    }

    #[inline(always)]
    pub fn contains_key(&self, key: &K) -> bool {
        self.position(*key).is_some()
    }

    #[inline(always)]
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let position =
            self.position(key).unwrap_or_else(|| self.entries.insert_full(key, make()).0);
        &mut self.entries[position]
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.swap_remove(key)
    }
}

/// A hint is checked before it is believed, so the entries may be changed in any way.
impl<K, V, const HINTS: usize> Deref for DenseMap<K, V, HINTS> {
    type Target = IndexMap<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K, V, const HINTS: usize> DerefMut for DenseMap<K, V, HINTS> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_share_a_hint_or_have_moved_keep_their_values() {
        let mut map = DenseMap::<u32, char, 4>::default();
        map.extend([(1, 'a'), (5, 'b'), (2, 'c')]);
        assert_eq!(
            [1, 5, 2, 9].map(|key| map.get(&key)),
            [Some(&'a'), Some(&'b'), Some(&'c'), None]
        );
        map.remove(&1);
        assert_eq!([1, 5, 2].map(|key| map.get(&key)), [None, Some(&'b'), Some(&'c')]);
    }
}
