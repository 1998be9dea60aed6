//! Goroutines or async tasks have waited long for a lock, in a process that has no slow requests to show it.

use offtrace_format::Nanos;

use crate::base::words::counted;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::{names, places, task_words};
use crate::compute::findings::finding::{Finding, Kind, Stall, Words};
use crate::compute::tables::tasks::TaskProfile;

const MIN_WAIT: Nanos = Nanos::from_millis(700);

pub fn add(analysis: &Analysis, tasks: &TaskProfile, findings: &mut Vec<Finding>) {
    let catalog = analysis.catalog;
    let long = tasks
        .ranked()
        .into_iter()
        .filter(|(_, sums)| sums.longest >= MIN_WAIT && !analysis.filter.selects_waits());
    for (place, sums) in long {
        let (wait, sampling) = (place.wait(analysis), &tasks.processes[&place.process]);
        let is_told = |finding: &Finding| {
            catalog.threads[finding.longest.thread].process == place.process
                && finding.words().is_some_and(|words| words.is_of_tasks)
        };
        // A semaphore or a channel is often there in order to hold work back.
        let is_lock = wait.0 == "mutex" || wait.0 == "lock" && sums.holder().is_some();
        let Some(thing) = task_words::held_thing(analysis, wait, place.stack)
            .filter(|_| is_lock && !findings.iter().any(is_told))
        else {
            continue;
        };
        let fact = format!(
            "{} of {} waited for {thing}, in every sample for {}{}",
            counted(sums.count, sampling.noun()),
            names::process(catalog, place.process),
            sums.longest,
            places::task_place(analysis, place.stack)
        );
        let stall =
            Stall { thread: sampling.thread, time: catalog.threads[sampling.thread].observed };
        let finding = Finding::of_stall(Kind::Lock, stall, sums.waited.min(sampling.covered)).saying(Words {
            fact: Some(fact),
            cause: task_words::holder(analysis, wait, sums.holder()),
            advice: "have the holder release it before it waits, and take several locks always in the same order".into(),
            is_of_tasks: true,
            ..Words::default()
        });
        let position = findings
            .iter()
            .take_while(|other| other.kind <= Kind::Killed || other.requests.is_some())
            .count();
        findings.insert(position, finding);
    }
}
