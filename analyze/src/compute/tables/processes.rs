//! The tree of forks.

use rustc_hash::FxHashMap;

use super::threads::ThreadWaits;
use crate::base::ids::{List, ProcessIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::common::analysis::Analysis;
use crate::model::catalog::Parts;
use crate::model::totals::CounterTotal;

pub struct ProcessRow {
    pub process: ProcessIx,
    pub depth: usize,
    /// The selected ones.
    pub threads: Vec<ThreadIx>,
}

impl ProcessRow {
    pub fn parts(&self, analysis: &Analysis) -> Parts {
        let mut sum = Parts::default();
        self.threads.iter().for_each(|&at| sum += analysis.catalog.threads[at].parts);
        sum
    }

    pub fn counter(&self, analysis: &Analysis, counter: usize) -> CounterTotal {
        let mut sum = CounterTotal::default();
        self.threads.iter().for_each(|&at| sum += analysis.model.totals.counter(at, counter));
        sum
    }

    pub fn wait_count(&self, waits: &ThreadWaits) -> u64 {
        self.threads.iter().map(|&at| waits.of(at).sum.count).sum()
    }
}

/// The processes that have a selected thread, each parent before its children.
pub fn tree(analysis: &Analysis) -> Vec<ProcessRow> {
    let catalog = analysis.catalog;
    let mut threads = List::<ProcessIx, Vec<ThreadIx>>::default();
    analysis.threads().for_each(|(at, thread)| threads.entry(thread.process).push(at));
    let shown: Vec<ProcessIx> =
        threads.iter().filter(|(_, of)| !of.is_empty()).map(|(at, _)| at).collect();

    let mut owners = FxHashMap::<_, Vec<(Interval, ProcessIx)>>::default();
    for &at in &shown {
        let process = &catalog.processes[at];
        owners.entry((process.recording, process.pid)).or_default().push((process.life, at));
    }
    let mut children = FxHashMap::<Option<ProcessIx>, Vec<ProcessIx>>::default();
    for &at in &shown {
        let child = &catalog.processes[at];
        // A pid can have had several owners. The parent is the one that was alive at the fork.
        let parent = child.parent_pid.and_then(|pid| {
            let owners = owners.get(&(child.recording, pid))?;
            let born =
                &owners[..owners.partition_point(|(life, _)| life.start <= child.life.start)];
            born.last().filter(|(life, _)| life.end >= child.life.start)
        });
        children.entry(parent.map(|&(_, parent)| parent)).or_default().push(at);
    }

    let mut rows = Vec::with_capacity(shown.len());
    // The second round takes those whose parents form a circle, which only a forged trace has.
    for root in children.remove(&None).unwrap_or_default().into_iter().chain(shown) {
        let mut unvisited = vec![(root, 0)];
        while let Some((process, depth)) = unvisited.pop() {
            let threads = std::mem::take(&mut threads[process]);
            rows.extend((!threads.is_empty()).then_some(ProcessRow { process, depth, threads }));
            let own = children.remove(&Some(process)).unwrap_or_default();
            unvisited.extend(own.into_iter().rev().map(|child| (child, depth + 1)));
        }
    }
    rows
}
