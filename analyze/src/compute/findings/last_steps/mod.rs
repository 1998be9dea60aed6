//! Takes a finding from the end of its chain to what somebody can fix. Each step is one file.
//!
//! The scan gathers [`evidence`] from the kernel's own figures. Where that shows a trouble which no
//! finding leads to, it becomes a finding itself.

mod database;
mod disk;
pub mod evidence;
mod kernel_lock;
mod memory;
mod network;
mod steal;
mod storage;
mod tcp;

use super::finding::{Detail, Finding, Kind, LastStep};
use crate::base::error::Error;
use crate::compute::common::analysis::Analysis;
use crate::compute::requests::services::Services;
use evidence::Evidence;
use memory::Shortages;

/// A last step explains at least this share of the time that it is about.
const MAIN_SHARE: f64 = 0.4;

pub struct Facts<'a> {
    analysis: &'a Analysis<'a>,
    services: &'a Services,
    evidence: &'a Evidence,
    shortages: Shortages,
}

/// The first that applies is the finding's.
const STEPS: [fn(&Facts, &Finding) -> Option<LastStep>; 6] = [
    kernel_lock::explain,
    memory::explain,
    network::explain,
    disk::explain,
    steal::explain,
    database::explain,
];

/// `findings` have the worst first, and go on doing so.
pub fn take(
    analysis: &Analysis,
    services: &Services,
    evidence: &Evidence,
    findings: &mut Vec<Finding>,
) -> Result<(), Error> {
    let facts =
        &Facts { analysis, services, evidence, shortages: Shortages::of(analysis, evidence)? };
    findings.iter_mut().for_each(|finding| explain(facts, finding));
    let mut told = Vec::<String>::new();
    // Several places can suffer from one cause.
    findings.retain(|finding| {
        match finding.last_step.as_ref().filter(|step| step.kind.is_some()) {
            Some(step) if told.contains(&step.cause) => finding.requests.is_some(),
            step => {
                told.extend(step.map(|step| step.cause.clone()));
                true
            }
        }
    });
    let is_told = |findings: &[Finding], new: &Finding| {
        let mut all = findings.iter().flat_map(|finding| {
            std::iter::successors(Some(finding), |caller| caller.words()?.in_callee.as_ref())
        });
        all.any(|other| {
            other.last_step.as_ref().map(|step| &step.cause)
                == new.last_step.as_ref().map(|step| &step.cause)
        })
    };
    for new in network::findings(facts).into_iter().chain(memory::findings(facts)) {
        if !analysis.filter.selects_waits() && !is_told(findings, &new) {
            let is_worse = |other: &&Finding| {
                other.kind <= Kind::Killed
                    || other.requests.is_some()
                    || other.cost.0 / 2 > new.cost.0
            };
            findings.insert(findings.iter().take_while(is_worse).count(), new);
        }
    }
    drop_their_callers(findings);
    Ok(())
}

/// A bare stall behind a thread whose trouble has been named adds nothing to that.
fn drop_their_callers(findings: &mut Vec<Finding>) {
    let named = findings
        .iter()
        .filter(|finding| finding.last_step.as_ref().is_some_and(|step| step.kind.is_some()));
    let victims = Vec::from_iter(named.map(|finding| finding.longest.thread));
    findings.retain(|finding| {
        let awaited = finding.cause().and_then(|cause| cause.chain.next);
        finding.kind != Kind::Stall
            || finding.requests.is_some()
            || awaited.is_none_or(|thread| !victims.contains(&thread))
    });
}

fn explain(facts: &Facts, finding: &mut Finding) {
    if let Detail::Worded(words) = &mut finding.detail
        && let Some(callee) = &mut words.in_callee
    {
        return explain(facts, callee);
    }
    // A thread on the run queue has the stack and the object of the wait that it has left behind.
    let step = match finding.kind {
        Kind::CpuContention | Kind::Throttled => steal::explain(facts, finding),
        _ => STEPS.iter().find_map(|step| step(facts, finding)),
    };
    finding.last_step = step.map(Box::new);
    let keeps_its_kind =
        matches!(finding.kind, Kind::Deadlock | Kind::Hang | Kind::Killed | Kind::Throttled)
            || finding.kind == Kind::Lock
                && finding.cause().is_some_and(|cause| cause.chain.next.is_some());
    if let Some(step) = finding.last_step.as_mut().filter(|_| !keeps_its_kind) {
        step.former_kind = step.kind.map(|kind| std::mem::replace(&mut finding.kind, kind));
    }
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn a_wait_for_a_cpu_is_not_put_down_to_the_wait_before_it() {
        findings("worker  #Drrrrr#Drrrrr#Drrrrr#s").first_is("cpu-contention", "more CPUs");
    }
}
