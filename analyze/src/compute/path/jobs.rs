//! The processes along a command's critical path.

use offtrace_format::Nanos;

use super::step::Part;
use super::subject;
use super::walk::{Path, path};
use crate::base::error::Error;
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::base::words::share;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_JOBS: usize = 6;
const MIN_SHARE: f64 = 0.03;
const MIN_REQUESTS: u64 = 10;

pub struct Jobs {
    /// The command's own.
    pub thread: ThreadIx,
    pub wall: Nanos,
    /// The largest, in the order in which the path first meets them, each with its time on it.
    pub chain: Vec<(ProcessIx, Nanos)>,
    /// The time of the others, and that which is unknown.
    pub rest: Nanos,
}

/// `None` unless a launched command has run other processes as jobs, and the filters leave it whole.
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
    if sizes.last().is_some_and(|&(_, largest)| is_server(analysis, &path, largest)) {
        return Ok(None);
    }
    let bar = sizes.iter().rev().nth(MAX_JOBS).copied();
    times.retain(|&process, time| Some((*time, process)) > bar && share(*time, wall) >= MIN_SHARE);
    let rest = wall - times.values().copied().sum();
    let is_alone = times.keys().eq([&process(subject.thread)]) && share(rest, wall) < 0.1;
    Ok((!is_alone).then(|| Jobs {
        thread: subject.thread,
        wall,
        chain: times.into_iter().collect(),
        rest,
    }))
}

/// It lives as long as the command, and keeps waiting for sockets. So it ends when it is told to.
fn is_server(analysis: &Analysis, path: &Path, process: ProcessIx) -> bool {
    let catalog = analysis.catalog;
    let is_on_sockets = |(thread, part): (ThreadIx, Part)| match part {
        Part::Blocked(kind, _) | Part::Runnable(kind, _) => {
            catalog.threads[thread].process == process
                && matches!(analysis.reason(kind), ReasonIx::NETWORK | ReasonIx::POLL)
        }
        _ => false,
    };
    let waits = path.sums.iter().filter(|&(&key, _)| is_on_sockets(key)).map(|(_, sum)| sum.count);
    share(catalog.processes[process].life.length(), path.subject.time.length()) >= 0.9
        && waits.sum::<u64>() >= MIN_REQUESTS
}
