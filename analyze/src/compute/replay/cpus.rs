//! How many CPUs the threads had. A trace holds no affinities, so their use has to tell.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{List, ThreadIx};
use crate::base::words::share;
use crate::ingest::slice::{CpuNumber, Wait};
use crate::model::catalog::Catalog;

/// Against the busiest CPU. A program starts anywhere, and only then pins itself.
const MIN_USE: f64 = 0.05;
/// Run-queue time against on-CPU time.
const MIN_QUEUEING: f64 = 0.05;

/// The time that the threads ran on each CPU.
pub struct CpuUse {
    running: List<ThreadIx, Option<(CpuNumber, Nanos)>>,
    times: FxHashMap<CpuNumber, Nanos>,
}

impl CpuUse {
    pub fn new(catalog: &Catalog) -> Self {
        let running = catalog.threads.values().map(|_| None).collect();
        Self { running, times: FxHashMap::default() }
    }

    /// Each thread's waits must come in the order of time.
    #[inline]
    pub fn add(&mut self, wait: &Wait) {
        self.stop(wait.thread, wait.start);
        self.running[wait.thread] = wait.cpu.map(|cpu| (cpu, wait.end));
    }

    #[inline]
    fn stop(&mut self, thread: ThreadIx, time: Nanos) {
        if let Some((cpu, since)) = self.running[thread].take() {
            *self.times.entry(cpu).or_default() += time - since;
        }
    }

    /// Threads that kept to one CPU, or that queued for a few while there were more, are confined.
    pub fn count(mut self, catalog: &Catalog) -> Option<u64> {
        let online = catalog.recordings.values().next()?.header.cpus;
        let (mut runnable, mut on_cpu) = (Nanos::ZERO, Nanos::ZERO);
        for (at, thread) in catalog.threads.iter() {
            self.stop(at, thread.observed.end);
            runnable += thread.parts.runnable;
            on_cpu += thread.parts.on_cpu;
        }
        let busiest = self.times.values().max().copied().unwrap_or_default();
        let used = self.times.values().filter(|&&time| share(time, busiest) >= MIN_USE).count();
        let is_confined = self.times.len() == 1 || share(runnable, on_cpu) >= MIN_QUEUEING;
        let is_confined = is_confined && used > 0 && catalog.threads.len() > 1;
        (online > 0).then(|| if is_confined { used as u64 } else { online.into() })
    }
}
