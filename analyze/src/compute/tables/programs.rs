//! Wall-clock time by program. Many short runs of one add up, and runs side by side count once.

use std::cmp::Reverse;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{ProcessIx, RecordingIx};
use crate::base::interval::Interval;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::steps;
use crate::model::totals::Sum;

type Times = Vec<(RecordingIx, Interval)>;

#[derive(Default)]
pub struct ProgramRow {
    pub program: String,
    /// The lives of its processes.
    pub runs: Sum,
    pub on_cpu: Nanos,
    /// The time in which at least one of them lived.
    pub alive: Nanos,
    /// The same without the time in which they only had children at work.
    pub own: Nanos,
    pub processes: Vec<ProcessIx>,
}

/// Of the processes that have a selected thread. The largest own time comes first.
pub fn programs(analysis: &Analysis) -> Vec<ProgramRow> {
    let (catalog, mut on_cpu) = (analysis.catalog, IndexMap::<ProcessIx, Nanos>::new());
    analysis
        .threads()
        .for_each(|(_, thread)| *on_cpu.entry(thread.process).or_default() += thread.parts.on_cpu);
    let life = |at: ProcessIx| {
        catalog.processes[at]
            .life
            .within(catalog.recordings[catalog.processes[at].recording].window)
    };
    let mut children = FxHashMap::<ProcessIx, Vec<Interval>>::default();
    for (at, process) in catalog.processes.iter() {
        steps::parent(catalog, process)
            .into_iter()
            .for_each(|parent| children.entry(parent).or_default().push(life(at)));
    }
    let mut rows = IndexMap::<String, (ProgramRow, Times)>::new();
    for (at, on_cpu) in on_cpu.into_iter().filter(|&(at, _)| !life(at).is_empty()) {
        let (row, own) = rows.entry(steps::program(catalog, &catalog.processes[at])).or_default();
        row.runs.add(life(at).length());
        row.on_cpu += on_cpu;
        row.processes.push(at);
        let works_beside_children = on_cpu + on_cpu > life(at).length();
        let covered = children.remove(&at).filter(|_| !works_beside_children).unwrap_or_default();
        own.extend(
            gaps(life(at), covered).into_iter().map(|time| (catalog.processes[at].recording, time)),
        );
    }
    let finish = |(program, (row, own)): (String, (ProgramRow, Times))| ProgramRow {
        program,
        alive: time_alive(analysis, &row.processes),
        own: union_length(own),
        ..row
    };
    let mut rows = Vec::from_iter(rows.into_iter().map(finish));
    rows.sort_by_key(|row| Reverse(row.own));
    rows
}

/// The time in which at least one of them lived.
pub fn time_alive<'a>(
    analysis: &Analysis,
    processes: impl IntoIterator<Item = &'a ProcessIx>,
) -> Nanos {
    let catalog = analysis.catalog;
    let processes = processes.into_iter().map(|&at| &catalog.processes[at]);
    union_length(
        processes
            .map(|of| (of.recording, of.life.within(catalog.recordings[of.recording].window)))
            .collect(),
    )
}

/// What of `whole` none of these covers.
fn gaps(whole: Interval, mut covered: Vec<Interval>) -> Vec<Interval> {
    covered.sort_unstable_by_key(|time| time.start);
    let (mut start, mut gaps) = (whole.start, Vec::new());
    for time in covered.into_iter().chain([Interval { start: whole.end, end: whole.end }]) {
        gaps.extend(
            Some(Interval { start, end: time.start }.within(whole)).filter(|gap| !gap.is_empty()),
        );
        start = start.max(time.end);
    }
    gaps
}

fn union_length(mut times: Times) -> Nanos {
    times.sort_unstable_by_key(|&(recording, time)| (recording, time.start));
    let of_recording = |times: &[(RecordingIx, Interval)]| {
        let add = |(sum, end): (Nanos, Nanos), (_, time): &(_, Interval)| {
            (sum + (time.end - time.start.max(end)), end.max(time.end))
        };
        times.iter().fold((Nanos::ZERO, Nanos::ZERO), add).0
    };
    times.chunk_by(|one, other| one.0 == other.0).map(of_recording).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Position;

    fn time((start, end): (u64, u64)) -> Interval {
        Interval { start: Nanos(start), end: Nanos(end) }
    }

    #[test]
    fn children_leave_gaps_and_overlaps_count_once() {
        assert_eq!(
            gaps(time((0, 10)), [(4, 6), (1, 5), (9, 12)].map(time).into()),
            [(0, 1), (6, 9)].map(time)
        );
        let times = [(0, (0, 4)), (0, (1, 2)), (0, (3, 6)), (1, (0, 1))];
        assert_eq!(
            union_length(times.map(|(at, of)| (RecordingIx::new(at), time(of))).into()),
            Nanos(7)
        );
    }
}
