//! Requests queue because every worker is occupied with another, and waits there for something else.

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::base::words::counted;
use crate::compute::causes::chain::Chain;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;
use crate::stacks::classify::reasons::ReasonIx as R;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let is_behind_a_wait = |instant: &Instant, chain: &Chain| {
        instant.is_queued
            && matches!(
                slow.reason(chain),
                Some(R::NETWORK | R::POLL | R::SLEEP | R::CHILD | R::CONDITION)
            )
    };
    let share = Some(slow.share_of(is_behind_a_wait)).filter(|&share| share >= MAIN_SHARE)?;
    let finding = slow.finding(Kind::Queueing, (share, "queued for a worker"), is_behind_a_wait)?;
    let workers = match slow.services.sums[slow.service].threads.len() {
        1 => "The one thread that serves them is".to_owned(),
        count => format!("The {} that serve them are", counted(count, "thread")),
    };
    let doing = if finding.place.is_some_and(|link| slow.analysis.reason(link.kind) == R::SLEEP) {
        "asleep"
    } else {
        "waiting"
    };
    let place = slow.place_of(&finding);
    Some(finding.saying(Words {
        cause: format!("{workers} busy with other work, and {doing}{place}"),
        advice:
            "add workers, or make that wait shorter; in an event loop, do not block there".into(),
        adds_chain: true,
        ..Words::default()
    }))
}
