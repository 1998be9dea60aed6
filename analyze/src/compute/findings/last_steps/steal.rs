//! Time that the hypervisor steals counts as running, or as waiting for a CPU.

use offtrace_format::Nanos;

use super::{Facts, MAIN_SHARE};
use crate::base::words::share;
use crate::compute::findings::finding::{Detail, Finding, Kind, LastStep};

pub fn explain(facts: &Facts, finding: &Finding) -> Option<LastStep> {
    let is_about_cpus = matches!(finding.kind, Kind::CpuBound | Kind::CpuContention)
        || matches!(finding.detail, Detail::Busy);
    let recording = facts.analysis.catalog.process_of(finding.longest.thread).recording;
    let all = facts.evidence.steals.get(&recording).filter(|_| is_about_cpus)?;
    let during_worst =
        || all.iter().filter(|steal| !steal.time.within(finding.longest.time).is_empty());
    let (stolen, worked): (Nanos, Nanos) =
        (during_worst().map(|it| it.stolen).sum(), during_worst().map(|it| it.worked).sum());
    let (part, total) =
        (share(stolen, stolen + worked), all.iter().map(|steal| steal.stolen).sum());
    (part >= MAIN_SHARE && share(total, finding.cost) >= MAIN_SHARE).then(|| LastStep {
        kind: Some(Kind::Steal),
        cause: format!("The hypervisor stole {total} from this machine's CPUs, {:.0}% of their time at the worst", part * 100.0),
        advice: Some("move to dedicated CPUs or a less crowded host; on a burstable instance, look at its CPU credits".into()),
        ..LastStep::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn stolen_time_explains_a_wait_for_a_cpu_only_if_it_is_much_of_all() {
        findings("worker  ##rrrrrrrrrrrrrr##s  stolen 50").first_is("steal", "50% of their time");
        findings("worker  ##rrrrrrrrrrrrrr##s  stolen 15").first_is("cpu-contention", "run queue");
    }
}
