//! A command that runs its steps in parallel spends most of its time on one, while the other CPUs stand idle.

use offtrace_format::Nanos;

use crate::base::ids::ProcessIx;
use crate::base::interval::Interval;
use crate::base::words::{percent, share, shortened};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::steps::Steps;
use crate::compute::findings::finding::{Finding, Kind, Stall, Words};
use crate::compute::path::jobs::Jobs;
use crate::ingest::slice::Actor;
use crate::model::catalog::Catalog;

const MIN_STEP: Nanos = Nanos::from_millis(1000);
const MIN_SHARE: f64 = 0.3;
/// The step leaves CPUs idle if all that runs beside it, with itself, uses fewer than this.
const MAX_BUSY_CPUS: f64 = 1.3;
const MAX_TITLE_CHARACTERS: usize = 80;

pub fn detect(analysis: &Analysis, jobs: &Jobs) -> Option<Finding> {
    let catalog = analysis.catalog;
    let &(step, time) = jobs.chain.iter().max_by_key(|&&(_, time)| time)?;
    let (process, part) = (&catalog.processes[step], share(time, jobs.wall));
    let cpus = catalog.recordings[process.recording].header.cpus;
    if !process.was_forked
        || time < MIN_STEP
        || part < MIN_SHARE
        || cpus < 2
        || !runs_steps_at_once(catalog, step)
    {
        return None;
    }
    let busy_cpus = share(cpu_time_during(catalog, process.life), process.life.length());
    if busy_cpus >= MAX_BUSY_CPUS {
        return None;
    }
    let name = catalog.process_name(process);
    let title = catalog.shareable_title(process).filter(|&title| title != name);
    let title = title.map_or(String::new(), |title| {
        format!(", `{}`", shortened(&title.to_utf8(), MAX_TITLE_CHARACTERS))
    });
    let words = Words {
        fact: Some(format!(
            "The command took {}, and {} of that is one step",
            jobs.wall,
            percent(part)
        )),
        cause: format!(
            "{} (pid {}{title}) took {time}, while only {busy_cpus:.1} of {cpus} CPUs were busy",
            Steps::new(catalog).name(step),
            process.pid
        ),
        advice: "speed that step up or split it, cache its result, or let fewer steps depend on it"
            .into(),
        culprit: Some(Actor::Thread(process.leader)),
        ..Words::default()
    };
    let stall = Stall { thread: jobs.thread, time: process.life };
    Some(Finding::of_stall(Kind::SerialStep, stall, time).saying(words))
}

/// Each thread's time on a CPU is taken to be spread evenly over its life.
fn cpu_time_during(catalog: &Catalog, time: Interval) -> Nanos {
    let during = catalog.threads.values().map(|thread| {
        thread.parts.on_cpu.0 as f64
            * share(thread.observed.within(time).length(), thread.observed.length())
    });
    Nanos(during.sum::<f64>() as u64)
}

/// Two other processes of one parent both computed for most of the time that they had in common.
fn runs_steps_at_once(catalog: &Catalog, step: ProcessIx) -> bool {
    let is_worker = |leader| {
        let parts = catalog.threads[leader].parts;
        share(parts.on_cpu + parts.runnable, parts.total()) >= 0.5
            && parts.on_cpu >= Nanos::from_millis(10)
    };
    let others = catalog
        .processes
        .iter()
        .filter(|&(at, process)| at != step && process.was_forked && is_worker(process.leader));
    let mut lives = Vec::from_iter(others.map(|(_, process)| process.life));
    lives.sort_unstable_by_key(|life| life.start);
    let overlap =
        |pair: &&[Interval]| share(pair[0].within(pair[1]).length(), pair[1].length()) >= 0.5;
    lives.windows(2).filter(overlap).count() >= 2
}

#[cfg(test)]
mod tests {
    use crate::drawing::slow_command;

    #[test]
    fn one_long_step_counts_only_in_a_build_that_runs_others_side_by_side() {
        let build = "make  #wwwwww#wwwwwwwwwwww#
                     cc     ###
                     cc     ####
                     cc     #####
                     link          ############";
        slow_command(build).first_is("serial-step", "link (pid 14)");
        slow_command(
            "make  #www#wwwwwwwwwwww#
             cc     ###
             link       ############",
        )
        .are_none();
    }
}
