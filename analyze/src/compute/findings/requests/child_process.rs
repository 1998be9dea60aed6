//! Requests wait in an event loop for a program that it starts for each, such as a CGI script.

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::causes::chain::Chain;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let (catalog, (_, longest)) = (slow.analysis.catalog, slow.requests.longest?);
    // A process that outlives every request was not started for one.
    let waits_for_a_child = |instant: &Instant, chain: &Chain| {
        let Some(waker) = chain.next.filter(|_| !instant.is_queued) else { return false };
        let child = catalog.process_of(waker);
        child.was_forked
            && child.parent_pid == Some(catalog.process_of(instant.thread).pid)
            && child.life.contains(instant.time)
            && child.life.length().0 <= 2 * longest.length().0
    };
    let share = Some(slow.share_of(waits_for_a_child)).filter(|&share| share >= MAIN_SHARE)?;
    let finding =
        slow.finding(Kind::Stall, (share, "waiting for a child process"), waits_for_a_child)?;
    Some(finding.saying(Words {
        cause: "They wait for a program that the server starts for them".into(),
        advice: "speed up that program, or do not run it for each request".into(),
        adds_chain: true,
        ..Words::default()
    }))
}
