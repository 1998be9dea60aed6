//! Every thread of a runtime's own pool is taken, so all other work that needs one queues.

use std::collections::{BTreeMap, BTreeSet};

use offtrace_format::Nanos;
use offtrace_reasons::{Patterns, RUNTIMES, WorkerPool};

use super::slow_service::SlowService;
use crate::base::words::{counted, share};
use crate::compute::common::places;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::profiles::profile::{Grouping, Key, Profile, profile};
use crate::compute::requests::request::TimePart;
use crate::stacks::classify::reasons::ReasonIx;

/// Of the time in which its threads were seen.
const MAX_IDLE_SHARE: f64 = 0.25;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let profile = profile(slow.analysis, Grouping::Thread, None).ok()?;
    RUNTIMES.iter().find_map(|runtime| of_pool(slow, &profile, runtime.pool.as_ref()?))
}

fn of_pool(slow: &SlowService, profile: &Profile, pool: &WorkerPool) -> Option<Finding> {
    let (analysis, catalog, work) =
        (slow.analysis, slow.analysis.catalog, Patterns::new(pool.work));
    let process = catalog.threads[slow.requests.longest?.0].process;
    let is_candidate = |key: &Key| {
        let thread = &catalog.threads[key.thread];
        thread.process == process
            && pool
                .thread_names
                .iter()
                .any(|name| thread.comm.as_bytes().starts_with(name.as_bytes()))
    };
    let rows = profile.rows().filter(|(key, _)| is_candidate(key));
    let (mut members, mut jobs) = (BTreeSet::new(), BTreeMap::<String, Nanos>::new());
    for (key, sums) in rows.clone() {
        let Some((stack, depth)) = key
            .stack
            .and_then(|stack| Some((stack, work.find(&analysis.classifier.user_text(stack))?)))
        else {
            continue;
        };
        let mut callees =
            analysis.stacks.functions_of(stack).skip(depth).map(|function| &*function.name);
        let job = match key.kind().filter(|_| pool.plumbing.is_empty()) {
            Some(kind) => Some(places::place(analysis, kind)),
            None => callees
                .find(|name| !pool.plumbing.iter().any(|start| name.starts_with(start)))
                .map(|name| format!(" in {name}")),
        };
        members.insert(key.thread);
        job.into_iter().for_each(|job| *jobs.entry(job).or_default() += sums.whole.time);
    }
    let is_idle = |key: &Key| {
        members.contains(&key.thread)
            && key.kind().is_some_and(|kind| analysis.reason(kind) == ReasonIx::IDLE)
    };
    let idle = rows.filter(|(key, _)| is_idle(key)).map(|(_, sums)| sums.whole.time).sum();
    let idle_share =
        share(idle, members.iter().map(|&thread| catalog.threads[thread].observed.length()).sum());
    let waiting = slow.requests.parts.share_of(|part| {
        matches!(part, TimePart::Parked | TimePart::Queued | TimePart::Waiting(ReasonIx::CONDITION))
    });
    let (job, time) = jobs.into_iter().max_by_key(|&(_, time)| time)?;
    // A blocking wait fills the pool only if it is most of what the threads do.
    let is_main = !pool.plumbing.is_empty()
        || time.0 * 2
            >= members.iter().map(|&thread| catalog.threads[thread].observed.length().0).sum();
    if members.len() < 2 || idle_share > MAX_IDLE_SHARE || waiting < 0.5 || !is_main {
        return None;
    }
    let finding = slow.finding(
        Kind::PoolExhausted,
        (waiting, &format!("waiting for {}", pool.name)),
        |_, _| false,
    )?;
    let cause = format!(
        "All {} of {} are busy {:.0}% of the time, mostly{job}",
        counted(members.len(), "thread"),
        pool.name,
        (1.0 - idle_share) * 100.0
    );
    let victims = finding
        .victims
        .iter()
        .copied()
        .chain(members)
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect();
    Some(Finding { victims, ..finding }.saying(Words {
        cause,
        advice: pool.advice.into(),
        ..Words::default()
    }))
}
