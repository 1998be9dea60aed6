//! Requests queue inside a proxy or an event loop, which makes only so many calls to a service at a time.

use offtrace_format::Nanos;

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::base::words::{counted, share};
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::request::TimePart;

/// On average, so many more requests were under way than calls can be.
const MIN_OVERLOAD: f64 = 1.3;

fn applies(queued_share: f64, requests_at_once: f64, limit: u32) -> bool {
    queued_share >= MAIN_SHARE && requests_at_once >= f64::from(limit) * MIN_OVERLOAD
}

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let requests = slow.requests;
    let (count, time) = slow.main_callee()?;
    let callee = slow.services.directory.get(count.service);
    let queued = requests.parts.share_of(|part| part == TimePart::QueuedFor(count.service));
    if !applies(queued, share(requests.time, requests.wall()), callee.max_concurrency) {
        return None;
    }
    let finding =
        slow.finding(Kind::Queueing, (queued, "queued inside the server"), |_, _| false)?;
    Some(finding.saying(Words {
        cause: format!(
            "It has at most {} at a time under way to {}, which takes {} to answer each. The other requests queue for their turn",
            counted(callee.max_concurrency, "call"),
            callee.server_name,
            Nanos(time.0 / count.calls)
        ),
        advice: match callee.max_concurrency {
            1 => "look for a lock around that call, or a pool of one connection".into(),
            _ => "raise the limit on connections to that service, such as a pool's size or a proxy's maxconn, if it can take more".into(),
        },
        peer: Some(callee.server_name.clone()),
        callee: Some(slow.services.directory.key(count.service).address.clone()),
        ..Words::default()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_needs_more_requests_than_calls() {
        assert!(applies(0.9, 19.0, 2));
        assert!(!applies(0.9, 19.0, 20));
        assert!(!applies(0.1, 19.0, 2));
    }
}
