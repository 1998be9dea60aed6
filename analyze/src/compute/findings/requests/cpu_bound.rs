//! Requests spend their time computing, or queue behind a thread that does.

use offtrace_format::Nanos;

use super::slow_service::SlowService;
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::common::places::hot_functions;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;
use crate::compute::requests::suffering::MIN_MEDIAN;
use crate::ingest::slice::Actor;

pub const MIN_SHARE: f64 = 0.5;

/// On a crowded machine the computation has a smaller share, and counts if it alone would be slow.
fn applies(computing: f64, wanting_a_cpu: f64, mean: Nanos) -> bool {
    computing >= MIN_SHARE
        || wanting_a_cpu >= 0.8 && mean.0 as f64 * computing >= MIN_MEDIAN.0 as f64
}

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let catalog = slow.analysis.catalog;
    let program = |thread| catalog.process_name(catalog.process_of(thread));
    // Threads that compute at once also take the CPUs from each other.
    let computes = |_: &Instant, chain: &Chain| match chain.root {
        Root::Running(..) => true,
        Root::Runnable(link, Some(Actor::Thread(rival))) => program(rival) == program(link.thread),
        _ => false,
    };
    let share = slow.share_of(computes);
    let wants_a_cpu =
        slow.share_of(|_, chain| matches!(chain.root, Root::Running(..) | Root::Runnable(..)));
    if !applies(share, wants_a_cpu, slow.requests.mean()) {
        return None;
    }
    let is_queued =
        slow.share_of(|instant, chain| instant.is_queued && computes(instant, chain)) * 2.0 > share;
    let running = slow.share_of(|_, chain| matches!(chain.root, Root::Running(..)));
    let doing = match is_queued {
        true => "queued behind a computation",
        false if running < 0.8 * share => "computing, or waiting for a CPU behind each other",
        false => "computing",
    };
    let finding = slow.finding(Kind::CpuBound, (share, doing), |_, chain| {
        matches!(chain.root, Root::Running(..))
    })?;
    let stacks = slow.chains.iter().filter_map(|(_, chain)| match chain.root {
        Root::Running(_, seen_in) => seen_in?.stack,
        _ => None,
    });
    let place = match hot_functions(slow.analysis, stacks) {
        Some(functions) => format!("in {functions}"),
        None => "code that the trace has no samples or names of".into(),
    };
    let is_loop = finding.victims.iter().any(|&thread| slow.scanner.loops.contains_key(&thread));
    let who = if is_loop { "The event loop" } else { "The thread" };
    let (cause, advice) = match is_queued {
        true => (
            format!("{who} that should serve them runs {place}, and serves nobody else meanwhile"),
            "make that work cheaper, cut it into small steps, or move it off the threads that serve",
        ),
        false => (
            format!("They run {place}"),
            "make that code do less for each request; `analyze flamegraph --weight on-cpu` shows all of it",
        ),
    };
    Some(Finding { place: None, ..finding }.saying(Words {
        cause,
        advice: advice.into(),
        ..Words::default()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_computation_that_lacks_a_cpu_is_not_to_blame() {
        assert!(applies(0.9, 1.0, Nanos::from_millis(40)));
        assert!(applies(0.3, 1.0, Nanos::from_millis(300)));
        assert!(!applies(0.1, 1.0, Nanos::from_millis(100)));
        assert!(!applies(0.3, 0.3, Nanos::from_millis(300)));
    }
}
