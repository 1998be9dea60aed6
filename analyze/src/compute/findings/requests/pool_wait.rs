//! Requests wait for something that other requests are using, such as a pooled connection.
//!
//! A long poll waits on a condition too, but whoever ends it was idle meanwhile, or serves no request.

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;
use crate::stacks::classify::reasons::ReasonIx;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let (threads, catalog) = (&slow.services.sums[slow.service].threads, slow.analysis.catalog);
    let is_working = |chain: &Chain| match chain.root {
        Root::Blocked(link, ..) => {
            let is_idle =
                slow.scanner.context.traits(link.kind).is_some_and(|traits| traits.is_for_work);
            !is_idle && link.socket.is_none_or(|socket| !catalog.sockets.get(socket).is_server)
        }
        Root::Unknown => false,
        _ => true,
    };
    let waits_for_a_peer = |instant: &Instant, chain: &Chain| {
        !instant.is_queued
            && slow.reason(chain) == Some(ReasonIx::CONDITION)
            && chain.next.is_some_and(|next| threads.contains(&next))
            && is_working(chain)
    };
    let share = Some(slow.share_of(waits_for_a_peer)).filter(|&share| share >= MAIN_SHARE)?;
    let finding =
        slow.finding(Kind::Queueing, (share, "waiting for a pooled resource"), waits_for_a_peer)?;
    let place = slow.place_of(&finding);
    Some(finding.saying(Words {
        cause: format!("They queue{place} until another request frees a pooled connection or another limited resource"),
        advice: "make that pool as large as the number of threads that use it, or hold its items for less time".into(),
        adds_chain: true,
        ..Words::default()
    }))
}
