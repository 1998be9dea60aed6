//! Requests wait for another session of their server, which is itself waiting for its client.
//!
//! A database's row lock is such a wait. So is a long poll, which a publisher's request ends. But on a
//! connection that polls every request is slow, and here most are quick.

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;
use crate::stacks::classify::reasons::ReasonIx;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let catalog = slow.analysis.catalog;
    let waits_for_a_session = |instant: &Instant, chain: &Chain| {
        let Root::Blocked(link, ..) = chain.root else { return false };
        !instant.is_queued
            && chain.next.is_some()
            && matches!(slow.reason(chain), Some(ReasonIx::CONDITION | ReasonIx::LOCK))
            && link.socket.is_some_and(|socket| catalog.sockets.get(socket).is_server)
    };
    let share = Some(slow.share_of(waits_for_a_session)).filter(|&share| share >= MAIN_SHARE)?;
    let finding =
        slow.finding(Kind::Lock, (share, "waiting for another session"), waits_for_a_session)?;
    let is_lock =
        finding.place.is_some_and(|link| slow.analysis.reason(link.kind) == ReasonIx::LOCK);
    if !is_lock && slow.requests.after_quick_ones * 3 < slow.requests.count * 2 {
        return None;
    }
    let cause = format!(
        "They wait for {}{}",
        if is_lock {
            "a lock"
        } else {
            "something that another session holds, such as a row lock,"
        },
        slow.place_of(&finding)
    );
    Some(finding.saying(Words {
        cause,
        advice: "have that client finish its transaction before it does anything slow".into(),
        adds_chain: true,
        ..Words::default()
    }))
}
