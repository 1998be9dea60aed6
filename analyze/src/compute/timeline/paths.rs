//! Follows as many critical paths as a page has room for, and as can be followed quickly.

use offtrace_format::Nanos;

use crate::base::error::Error;
use crate::base::words::share;
use crate::compute::analysis::Analysis;
use crate::compute::causes::context::Context;
use crate::compute::path::step::{Step, merge_small};
use crate::compute::path::subject::Subject;
use crate::compute::path::walk::each_path;

const MAX_PATHS: usize = 20_000;
const MAX_STEPS_OF_ALL: usize = 40_000;
/// The paths together may cover the time of so many switches.
const MAX_SWITCHES_CROSSED: f64 = 8e6;

/// How many steps a path may have before its small ones are merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// It is followed whatever that costs.
    Evidence = 150,
    Brief = 30,
}

/// `subjects` has the most wanted first. A path that is left out has no steps.
pub fn paths(
    analysis: &Analysis,
    context: &Context,
    subjects: &[(Subject, Detail)],
) -> Result<Vec<Vec<Step>>, Error> {
    let (switches, mut allowance) = (analysis.model.counts.switches as f64, MAX_SWITCHES_CROSSED);
    let duration = analysis.catalog.duration();
    let is_affordable = |(_, (subject, detail)): &(usize, &(Subject, Detail))| {
        let cost = share(subject.time.length(), duration) * switches;
        let is_paid = *detail == Detail::Brief && cost <= allowance;
        allowance -= if is_paid { cost } else { 0.0 };
        is_paid || *detail == Detail::Evidence
    };
    let followed = subjects.iter().enumerate().filter(is_affordable).take(MAX_PATHS);
    let followed = followed.map(|(position, &(subject, _))| (subject, position)).collect();
    let mut all = vec![Vec::new(); subjects.len()];
    each_path(analysis, context, followed, |path, position| {
        let limit = subjects[position].1 as u64;
        let bar = Nanos(path.subject.time.length().0 / limit + 1);
        let is_long = path.steps.len() as u64 > limit;
        all[position] = if is_long { merge_small(&path.steps, bar, bar) } else { path.steps };
    })?;
    let mut room = MAX_STEPS_OF_ALL;
    for steps in &mut all {
        match room.checked_sub(steps.len()) {
            Some(rest) => room = rest,
            None => steps.clear(),
        }
    }
    Ok(all)
}
