//! Who had each CPU, and when.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::interval::Interval;
use crate::ingest::slice::{Actor, CpuNumber, Wait};
use crate::model::segment::Segment;

pub struct Cpus(FxHashMap<CpuNumber, Vec<(Interval, Actor)>>);

impl Cpus {
    pub fn new(segment: &Segment) -> Self {
        let runs = segment.slices.runs.iter().chain(&segment.unfinished.runs);
        let recorded = runs.filter_map(|run| Some((run.cpu?, run.time, Actor::Thread(run.thread))));
        let others = segment.clues.rivals.iter().map(|run| (run.cpu, run.time, run.actor));
        let mut cpus = FxHashMap::<CpuNumber, Vec<_>>::default();
        for (cpu, time, actor) in recorded.chain(others) {
            if let Some(cpu) = CpuNumber::new(cpu) {
                cpus.entry(cpu).or_default().push((time, actor));
            }
        }
        cpus.values_mut().for_each(|runs| runs.sort_by_key(|(time, _)| time.start));
        Self(cpus)
    }

    /// Who ran on the CPU that a runnable thread got in the end.
    pub fn rival(&self, wait: &Wait, time: Nanos) -> Option<Actor> {
        let runs = wait.cpu.and_then(|cpu| self.0.get(&cpu)).map_or(&[][..], Vec::as_slice);
        match runs[..runs.partition_point(|(run, _)| run.start < time)].last() {
            Some(&(run, actor)) if time <= run.end => Some(actor),
            // A thread that is not recorded keeps the CPU that it took until another is seen there.
            last if last.is_none_or(|(run, _)| run.end <= wait.start) => {
                wait.preemptor().filter(|actor| matches!(actor, Actor::Outsider(_)))
            }
            _ => None,
        }
    }
}
