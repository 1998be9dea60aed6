//! Threads of one name, or of names that differ only in their last number.

use indexmap::IndexSet;
use offtrace_format::Text;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::ids::{List, PoolIx, Position, ThreadIx};
use crate::model::catalog::Catalog;

pub struct Pools {
    /// Such as `worker-*`.
    names: IndexSet<String, FxBuildHasher>,
    threads: List<ThreadIx, PoolIx>,
}

impl Pools {
    pub fn new(catalog: &Catalog) -> Self {
        let comms: IndexSet<&Text, FxBuildHasher> =
            catalog.threads.values().map(|thread| &thread.comm).collect();
        let mut members = FxHashMap::<String, usize>::default();
        comms.iter().for_each(|comm| *members.entry(pattern(&comm.to_utf8())).or_default() += 1);
        let mut names = IndexSet::default();
        let pool = |comm: &Text| {
            let (own, shared) = (comm.to_utf8(), pattern(&comm.to_utf8()));
            PoolIx::new(names.insert_full(if members[&shared] > 1 { shared } else { own }).0)
        };
        let mut pool = pool;
        let pools: FxHashMap<&Text, PoolIx> = comms.iter().map(|&it| (it, pool(it))).collect();
        Self { threads: catalog.threads.values().map(|of| pools[&of.comm]).collect(), names }
    }

    #[inline]
    pub fn of(&self, thread: ThreadIx) -> PoolIx {
        self.threads[thread]
    }

    pub fn name(&self, pool: PoolIx) -> &str {
        &self.names[pool.get()]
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
