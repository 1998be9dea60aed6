//! A program's threads of one name, or of names that differ only in their last number.

use indexmap::IndexSet;
use offtrace_format::Text;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::base::ids::{List, PoolIx, Position, ThreadIx};
use crate::model::catalog::{Catalog, Thread};

pub struct Pools {
    /// Each one's program, and its own name, such as `worker-*`.
    names: IndexSet<(String, String), FxBuildHasher>,
    threads: List<ThreadIx, PoolIx>,
    /// How many have a pool of each name.
    programs_by_name: FxHashMap<String, usize>,
}

impl Pools {
    pub fn new(catalog: &Catalog) -> Self {
        let identity = |thread: &Thread| {
            (catalog.process_name(&catalog.processes[thread.process]), thread.comm.clone())
        };
        let identities: IndexSet<(&Text, Text), FxBuildHasher> =
            catalog.threads.values().map(identity).collect();
        let keys = Vec::from_iter(
            identities
                .iter()
                .map(|(program, comm)| (pattern(&program.to_utf8()), pattern(&comm.to_utf8()))),
        );
        let mut comms = FxHashMap::<&(String, String), FxHashSet<&Text>>::default();
        keys.iter()
            .zip(&identities)
            .for_each(|(key, (_, comm))| _ = comms.entry(key).or_default().insert(comm));
        let mut names = IndexSet::default();
        let pool = |(key, (_, comm)): (&(String, String), &(&Text, Text))| {
            let name = if comms[key].len() > 1 { key.1.clone() } else { comm.to_utf8() };
            PoolIx::new(names.insert_full((key.0.clone(), name)).0)
        };
        let pools = Vec::from_iter(keys.iter().zip(&identities).map(pool));
        let mut programs_by_name = FxHashMap::default();
        names.iter().for_each(|(_, name)| *programs_by_name.entry(name.clone()).or_default() += 1);
        let pool_of =
            |thread| pools[identities.get_index_of(&identity(thread)).unwrap_or_default()];
        Self { threads: catalog.threads.values().map(pool_of).collect(), names, programs_by_name }
    }

    #[inline]
    pub fn of(&self, thread: ThreadIx) -> PoolIx {
        self.threads[thread]
    }

    pub fn name(&self, pool: PoolIx) -> &str {
        &self.names[pool.get()].1
    }

    /// With its program, if another program has a pool of that name.
    pub fn unique_name(&self, pool: PoolIx) -> String {
        let (program, name) = &self.names[pool.get()];
        if self.programs_by_name[name] > 1 { format!("{name} of {program}") } else { name.clone() }
    }
}

fn pattern(name: &str) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    let Some(last) = name.rfind(is_digit) else { return name.to_owned() };
    format!("{}*{}", name[..last].trim_end_matches(is_digit), &name[last + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_number_tells_the_threads_of_a_pool_apart() {
        let names = ["pool-2-thread-13", "GC Thread#0", "Thread-7 (run)", "main"].map(pattern);
        assert_eq!(names, ["pool-2-thread-*", "GC Thread#*", "Thread-* (run)", "main"]);
    }
}
