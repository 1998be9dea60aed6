//! Each request makes many small calls to one service, as a loop of queries does (N+1).
//!
//! No call is slow, so the server finds nothing wrong. The cure is in the caller's code.

use offtrace_format::Nanos;

use super::slow_service::SlowService;
use crate::base::ids::StackIx;
use crate::base::words::{grouped, share};
use crate::compute::common::activity::Activity;
use crate::compute::common::places::hot_functions;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::profiles::profile::{Grouping, profile};
use crate::stacks::classify::reasons::ReasonIx;

const MIN_CALLS_PER_REQUEST: u64 = 20;
const MAX_CALL: Nanos = Nanos::from_millis(10);
/// The caller's own work for each call is often the larger part.
const MIN_SHARE: f64 = 0.1;

fn applies(calls_per_request: u64, mean_call: Nanos, share: f64) -> bool {
    calls_per_request >= MIN_CALLS_PER_REQUEST && mean_call <= MAX_CALL && share >= MIN_SHARE
}

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let (count, time) = slow.main_callee()?;
    let (per_request, mean) = (
        (count.calls + slow.requests.count / 2) / slow.requests.count,
        Nanos(time.0 / count.calls),
    );
    let share = share(time, slow.requests.time);
    if !applies(per_request, mean, share) {
        return None;
    }
    let finding =
        slow.finding(Kind::ManyCalls, (share, "waiting for calls"), |instant, chain| {
            !instant.is_queued
                && matches!(slow.reason(chain), Some(ReasonIx::NETWORK | ReasonIx::POLL))
        })?;
    let (peer, place) =
        (&slow.services.directory.get(count.service).server_name, slow.place_of_calls(&finding));
    let place = place + &script_functions(slow, &finding).unwrap_or_default();
    Some(finding.saying(Words {
        cause: format!("Each makes {} calls to {peer}, which take {mean} each{place}", grouped(per_request)),
        advice: "fetch the data in one call, such as a join or a batch, instead of one call for each item".into(),
        peer: Some(peer.clone()),
        callee: Some(slow.services.directory.key(count.service).address.clone()),
        ..Words::default()
    }))
}

/// Calls so short that they hardly block may have no interpreted frames. The samples around them do.
fn script_functions(slow: &SlowService, finding: &Finding) -> Option<String> {
    let has_names = |stack: &StackIx| slow.analysis.stacks.has_jit_names(*stack);
    if finding.place.and_then(|link| link.kind.stack).is_some_and(|stack| has_names(&stack)) {
        return None;
    }
    let profile = profile(slow.analysis, Grouping::Thread, None).ok()?;
    let running = profile.rows().filter(|(key, _)| {
        key.activity == Activity::Running && slow.requests.threads.contains_key(&key.thread)
    });
    let running = Vec::from_iter(
        running.filter_map(|(key, sums)| Some((key.stack.filter(has_names)?, sums.whole.time))),
    );
    let total = running.iter().map(|&(_, time)| time).sum();
    let percents = running.iter().flat_map(|&(stack, time)| {
        std::iter::repeat_n(stack, (100.0 * share(time, total)).round() as usize)
    });
    Some(format!(
        ". The code around them runs mostly in {}",
        hot_functions(slow.analysis, percents)?
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_must_be_many_and_short_and_matter() {
        let micros = |count: u64| Nanos(count * 1000);
        assert!(applies(500, micros(80), 0.3));
        assert!(!applies(3, micros(80), 0.3));
        assert!(!applies(25, micros(40_000), 0.9));
        assert!(!applies(25, micros(20), 0.01));
    }
}
