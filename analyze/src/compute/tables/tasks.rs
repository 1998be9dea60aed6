//! Sums the samples of goroutines and async tasks up, by where they wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use offtrace_format::{Nanos, Text};
use offtrace_reasons::TaskWait;

use crate::base::ids::{ProcessIx, SocketIx, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::selection::Selection;
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;

const MAX_SOCKETS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskPlace {
    pub process: ProcessIx,
    pub stack: StackIx,
    pub is_runnable: bool,
}

#[derive(Default)]
pub struct TaskSums {
    /// Each task counts for the time that its sample stands for.
    pub waited: Nanos,
    /// The most that were there at once.
    pub count: u64,
    /// It falls short of the truth by up to two pauses between samples.
    pub longest: Nanos,
    /// The part of `waited` in which each was the likely holder.
    pub holders: BTreeMap<StackIx, Nanos>,
    pub sockets: BTreeSet<SocketIx>,
}

/// How one process's tasks were sampled.
#[derive(Clone)]
pub struct Sampling {
    pub runtime: Text,
    /// Any of its own.
    pub thread: ThreadIx,
    pub samples: u64,
    pub covered: Nanos,
}

#[derive(Default)]
pub struct TaskProfile {
    pub places: BTreeMap<TaskPlace, TaskSums>,
    pub processes: BTreeMap<ProcessIx, Sampling>,
}

impl TaskPlace {
    pub fn wait(self, analysis: &Analysis) -> TaskWait {
        if self.is_runnable {
            TaskWait::CPU
        } else {
            TaskWait::of(&analysis.classifier.user_text(self.stack))
        }
    }
}

impl Sampling {
    /// What its tasks are called, in the singular.
    pub fn noun(&self) -> &'static str {
        if self.runtime.as_bytes() == b"go" { "goroutine" } else { "task" }
    }

    pub fn mean_pause(&self) -> Nanos {
        Nanos(self.covered.0 / self.samples.max(1))
    }
}

impl TaskSums {
    pub fn add(&mut self, more: &Self) {
        self.waited += more.waited;
        (self.count, self.longest) = (self.count.max(more.count), self.longest.max(more.longest));
        more.holders
            .iter()
            .for_each(|(&holder, &time)| *self.holders.entry(holder).or_default() += time);
        self.sockets
            .extend(more.sockets.iter().take(MAX_SOCKETS.saturating_sub(self.sockets.len())));
    }

    /// The one that was seen most, if that is for a good part of the time.
    pub fn holder(&self) -> Option<StackIx> {
        let (&holder, time) = self.holders.iter().max_by_key(|&(_, time)| time)?;
        (time.0 >= self.waited.0 / 4).then_some(holder)
    }
}

impl TaskProfile {
    pub fn of(segment: &Segment, catalog: &Catalog, selection: &Selection) -> Self {
        let mut all = Self::default();
        for clue in segment.clues.tasks.iter().filter(|clue| selection.has_thread(clue.thread)) {
            let (tasks, process) = (&clue.fact.tasks, catalog.threads[clue.thread].process);
            let covered =
                Interval { start: tasks.since, end: clue.time }.within(segment.window).length();
            if covered == Nanos::ZERO {
                continue;
            }
            all.add_sampling(
                process,
                Sampling {
                    runtime: tasks.runtime.clone(),
                    thread: clue.thread,
                    samples: 1,
                    covered,
                },
            );
            // Two calls on one line are one stack.
            let mut counts = BTreeMap::<TaskPlace, u64>::new();
            for (group, &[stack, holder]) in tasks.groups.iter().zip(&clue.fact.stacks) {
                let Some(place) =
                    stack.map(|stack| TaskPlace { process, stack, is_runnable: group.is_runnable })
                else {
                    continue;
                };
                let (count, waited) = (
                    counts.entry(place).or_default(),
                    Nanos(covered.0.saturating_mul(group.count.into())),
                );
                *count += u64::from(group.count);
                let socket =
                    |&inode: &u64| catalog.sockets.find(segment.recording, inode, Some(clue.time));
                all.places.entry(place).or_default().add(&TaskSums {
                    waited,
                    count: *count,
                    longest: Nanos::from_millis(group.longest_ms.into()),
                    holders: holder.map(|holder| (holder, waited)).into_iter().collect(),
                    sockets: group.sockets.iter().filter_map(socket).collect(),
                });
            }
        }
        all
    }

    fn add_sampling(&mut self, process: ProcessIx, more: Sampling) {
        let known = self.processes.entry(process).or_insert(Sampling {
            samples: 0,
            covered: Nanos::ZERO,
            ..more
        });
        (known.samples, known.covered) =
            (known.samples + more.samples, known.covered + more.covered);
    }

    pub fn merge(&mut self, other: Self) {
        other.processes.into_iter().for_each(|(process, more)| self.add_sampling(process, more));
        other
            .places
            .into_iter()
            .for_each(|(place, more)| self.places.entry(place).or_default().add(&more));
    }

    /// The most time first.
    pub fn ranked(&self) -> Vec<(TaskPlace, &TaskSums)> {
        let mut rows = Vec::from_iter(self.places.iter().map(|(&place, sums)| (place, sums)));
        rows.sort_by_key(|(_, sums)| Reverse((sums.waited, sums.count)));
        rows
    }
}

pub struct TaskReducer<'a>(pub &'a Catalog, pub &'a Selection);

impl Reducer for TaskReducer<'_> {
    type Part = TaskProfile;
    type Output = TaskProfile;

    fn part(&self, segment: &Segment) -> TaskProfile {
        TaskProfile::of(segment, self.0, self.1)
    }

    fn merge(&self, all: &mut TaskProfile, part: TaskProfile) {
        all.merge(part);
    }
}
