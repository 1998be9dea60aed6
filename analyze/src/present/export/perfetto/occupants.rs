//! Who had a CPU while no exported thread ran on it.
//!
//! Perfetto shows a CPU as idle unless a task runs on it. A trace rarely knows that a CPU was idle,
//! so the time between its runs goes to a task whose name says so.

use std::collections::VecDeque;

use offtrace_format::Cpu;
use rustc_hash::FxHashMap;

use crate::base::ids::{OutsiderIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::common::analysis::Analysis;
use crate::ingest::slice::Actor;
use crate::model::catalog::{Catalog, Recording};
use crate::model::segment::Segment;

/// Linux has no tid from here on. A task runs on one CPU at a time, so each CPU gets its own.
const FIRST_UNUSED_TID: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    Thread(ThreadIx),
    /// It was not recorded, but seen to keep a recorded thread waiting.
    Outsider(OutsiderIx),
    /// A thread that the filters leave out, or one outside the recorder's PID namespace.
    Unnamed,
    /// The idle task, or any thread that was not recorded.
    Unknown,
    Idle,
}

impl Occupant {
    pub fn name_and_tid(self, catalog: &Catalog, cpu: Cpu) -> (String, u32) {
        let unused_tid = FIRST_UNUSED_TID.saturating_add(cpu.0.saturating_mul(2));
        match self {
            Self::Thread(at) => (catalog.threads[at].comm.to_string(), catalog.threads[at].tid.0),
            Self::Outsider(at) => {
                (catalog.outsider(at).comm.to_string(), catalog.outsider(at).tid.0)
            }
            Self::Unnamed => ("[another thread]".into(), unused_tid),
            Self::Unknown => ("[idle or not recorded]".into(), unused_tid.saturating_add(1)),
            Self::Idle => ("swapper".into(), 0),
        }
    }
}

/// Only a recording of the whole host shows that nothing ran. Inside a PID namespace, `-a` sees
/// neither the other programs nor the kernel's threads.
pub fn gap(catalog: &Catalog, recording: &Recording) -> Occupant {
    let is_of_all =
        recording.header.option("target").is_some_and(|it| it.as_bytes() == b"all processes");
    let sees_the_kernel = || catalog.threads.values().any(|it| it.comm.as_bytes() == b"kthreadd");
    let is_complete = || catalog.threads.values().all(|it| it.parts.unknown.0 == 0);
    if is_of_all && sees_the_kernel() && is_complete() { Occupant::Idle } else { Occupant::Unknown }
}

/// The known runs of threads that are not exported, for each CPU in time order.
pub fn others(
    analysis: &Analysis,
    segment: &Segment,
) -> FxHashMap<Cpu, VecDeque<(Interval, Occupant)>> {
    let left_out =
        segment.slices.runs.iter().filter(|it| !analysis.selection.has_thread(it.thread));
    let left_out = left_out.filter_map(|run| Some((run.cpu?, run.time, Occupant::Unnamed)));
    let rivals = segment.clues.rivals.iter().map(|run| match run.actor {
        Actor::Outsider(at) => (run.cpu, run.time, Occupant::Outsider(at)),
        _ => (run.cpu, run.time, Occupant::Unnamed),
    });
    let mut runs = Vec::from_iter(left_out.chain(rivals));
    runs.sort_by_key(|(_, time, _)| time.start);
    let mut cpus = FxHashMap::<Cpu, VecDeque<_>>::default();
    for (cpu, time, occupant) in runs {
        cpus.entry(cpu).or_default().push_back((time.within(segment.window), occupant));
    }
    cpus
}
