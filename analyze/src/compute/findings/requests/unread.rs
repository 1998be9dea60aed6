//! Requests lie unread while the thread that will read them polls for something else.
//!
//! A synchronous call with a loop of its own does that, and so does a server at its limit of connections.

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let polls_elsewhere = |instant: &Instant, chain: &Chain| {
        let is_blocked = chain.next.is_some() || matches!(chain.root, Root::Blocked(..));
        let traits = chain.first.and_then(|link| slow.scanner.context.traits(link.kind));
        instant.is_queued
            && is_blocked
            && traits.is_some_and(|traits| traits.is_for_work && traits.poll.is_some())
    };
    let share = Some(slow.share_of(polls_elsewhere)).filter(|&share| share >= MAIN_SHARE)?;
    let finding = slow.finding(Kind::Queueing, (share, "unread"), polls_elsewhere)?;
    let cause = format!(
        "The event loop that should serve them leaves them unread, and polls for something else{}",
        slow.place_of(&finding)
    );
    Some(finding.saying(Words {
        cause,
        advice: "look for a synchronous call in the event loop, or for a limit on the connections that it accepts".into(),
        adds_chain: true,
        ..Words::default()
    }))
}
