//! The processes along a command's critical path.

use offtrace_format::Nanos;

use super::step::Part;
use super::subject;
use super::walk::path;
use crate::base::error::Error;
use crate::base::ids::ProcessIx;
use crate::base::words::share;
use crate::compute::analysis::Analysis;
use crate::compute::causes::context::Context;

const MAX_JOBS: usize = 6;
const MIN_SHARE: f64 = 0.03;

pub struct Jobs {
    pub wall: Nanos,
    /// The largest, in the order in which the path first meets them, each with its time on it.
    pub chain: Vec<(ProcessIx, Nanos)>,
    /// The time of the others, and that which is unknown.
    pub rest: Nanos,
}

/// `None` unless a launched command has run other processes, and the filters leave it whole.
pub fn jobs(analysis: &Analysis, context: &Context) -> Result<Option<Jobs>, Error> {
    let is_wanted = analysis.catalog.processes.len() > 1
        && analysis.model.counts.wakeups > 0
        && !analysis.filter.selects_threads();
    let Some(subject) = subject::command(analysis).filter(|it| is_wanted && !it.time.is_empty())
    else {
        return Ok(None);
    };
    let (path, wall) = (path(analysis, context, subject)?, subject.time.length());
    let process = |thread| analysis.catalog.threads[thread].process;
    let mut times = indexmap::IndexMap::<ProcessIx, Nanos>::new();
    path.steps.iter().for_each(|step| _ = times.entry(process(step.thread)).or_default());
    for (&(thread, _), sum) in path.sums.iter().filter(|((_, part), _)| *part != Part::Unknown) {
        *times.entry(process(thread)).or_default() += sum.time;
    }
    let mut sizes = Vec::from_iter(times.iter().map(|(&process, &time)| (time, process)));
    sizes.sort_unstable();
    let bar = sizes.iter().rev().nth(MAX_JOBS).copied();
    times.retain(|&process, time| Some((*time, process)) > bar && share(*time, wall) >= MIN_SHARE);
    let rest = wall - times.values().copied().sum();
    Ok(Some(Jobs { wall, chain: times.into_iter().collect(), rest }))
}
