//! Follows as many critical paths as a page has room for, and as can be followed quickly.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::base::words::share;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::path::hosts::each_path_across_hosts;
use crate::compute::path::step::{Step, merge_small};
use crate::compute::path::subject::Subject;
use crate::compute::path::walk::Path;

const MAX_PATHS: usize = 20_000;
const MAX_STEPS_OF_ALL: usize = 100_000;
const MAX_SUMS: usize = 100;
/// The paths together may cover the time of so many switches.
const MAX_SWITCHES_CROSSED: f64 = 8e6;

/// The most wanted come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It is followed whatever that costs, and in more detail.
    Evidence,
    SlowSpan,
    LongWait,
    OtherSpan,
    OtherWait,
}

/// It has no steps if it was not followed.
#[derive(Clone, Default)]
pub struct ShortPath {
    pub steps: Vec<Step>,
    /// Where steps were merged: the largest true sums, each as a step from time 0.
    pub sums: Vec<Step>,
}

impl ShortPath {
    fn new(path: Path, priority: Priority) -> Self {
        let limit = if priority == Priority::Evidence { 150 } else { 30 };
        let bar = Nanos(path.subject.time.length().0 / limit + 1);
        let is_long = path.steps.len() as u64 > limit;
        let steps = if is_long { merge_small(&path.steps, bar, bar) } else { path.steps };
        let is_merged = steps.iter().any(|step| step.count > 1);
        let sums = path.sums.into_iter().filter(|_| is_merged).map(|((thread, part), sum)| Step {
            count: sum.count,
            ..Step::new(Interval { start: Nanos::ZERO, end: sum.time }, thread, part)
        });
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable_by_key(|sum| (Reverse(sum.own), sum.thread, sum.part));
        sums.truncate(MAX_SUMS);
        Self { steps, sums }
    }
}

/// One for each subject, in their order.
pub fn paths(
    analysis: &Analysis,
    context: &Context,
    subjects: &[(Subject, Priority)],
) -> Result<Vec<ShortPath>, Error> {
    let mut order = Vec::from_iter(0..subjects.len());
    order.sort_by_key(|&position| subjects[position].1);
    let (switches, mut allowance) = (analysis.model.counts.switches as f64, MAX_SWITCHES_CROSSED);
    let duration = analysis.catalog.duration();
    let is_affordable = |&&position: &&usize| {
        let (subject, priority) = subjects[position];
        let cost = share(subject.time.length(), duration) * switches;
        let is_paid = priority != Priority::Evidence && cost <= allowance;
        allowance -= if is_paid { cost } else { 0.0 };
        is_paid || priority == Priority::Evidence
    };
    let followed = order.iter().filter(is_affordable).take(MAX_PATHS);
    let followed = followed.map(|&position| (subjects[position].0, position)).collect();
    let mut all = vec![ShortPath::default(); subjects.len()];
    each_path_across_hosts(analysis, context, followed, |path, position: usize| {
        all[position] = ShortPath::new(path, subjects[position].1);
    })?;
    let mut room = MAX_STEPS_OF_ALL;
    for position in order {
        match room.checked_sub(all[position].steps.len() + all[position].sums.len()) {
            Some(rest) => room = rest,
            None => all[position] = ShortPath::default(),
        }
    }
    Ok(all)
}
