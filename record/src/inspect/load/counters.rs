//! Counters that only grow, and their growth from one round to the next.

use std::hash::Hash;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::host::clock;

/// The sum of the numbers on those lines of `NAME NUMBER` whose names are wanted.
pub fn sum(text: &str, is_wanted: impl Fn(&str) -> bool) -> u64 {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines
        .filter(|(name, _)| is_wanted(name))
        .filter_map(|(_, number)| number.trim().parse::<u64>().ok())
        .sum()
}

pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// What is not read in a round is forgotten.
pub struct Growth<K, const N: usize> {
    last: FxHashMap<K, (Nanos, [u64; N])>,
    current: FxHashMap<K, (Nanos, [u64; N])>,
}

impl<K, const N: usize> Default for Growth<K, N> {
    fn default() -> Self {
        Self { last: FxHashMap::default(), current: FxHashMap::default() }
    }
}

impl<K: Eq + Hash, const N: usize> Growth<K, N> {
    pub fn begin_round(&mut self) {
        self.last = std::mem::take(&mut self.current);
    }

    /// Returns when the last round has read them, and what they have gained since.
    pub fn of(&mut self, key: K, values: [u64; N]) -> Option<(Nanos, [u64; N])> {
        let last = self.last.get(&key).copied();
        self.current.insert(key, (clock::now(), values));
        last.map(|(since, before)| {
            (since, std::array::from_fn(|at| values[at].saturating_sub(before[at])))
        })
    }
}
