//! Requests spend their time waiting for another service, which answers slowly or not at all.

use offtrace_format::Nanos;

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::base::words::{counted, grouped, share};
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::request::CallCount;
use crate::stacks::classify::reasons::ReasonIx;

const DNS_PORT: &[u8] = b":53";

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let (count, time) = slow.main_callee()?;
    let share = Some(share(time, slow.requests.time)).filter(|&share| share >= MAIN_SHARE)?;
    let (directory, sockets) = (&slow.services.directory, &slow.analysis.catalog.sockets);
    let (address, peer) =
        (&directory.key(count.service).address, &directory.get(count.service).server_name);
    let finding =
        slow.finding(Kind::SlowCall, (share, "waiting for a call"), |instant, chain| {
            let socket = chain.first.and_then(|link| link.socket);
            !instant.is_queued
                && matches!(slow.reason(chain), Some(ReasonIx::NETWORK | ReasonIx::POLL))
                && socket.is_none_or(|socket| sockets.get(socket).remote == *address)
        })?;
    let is_name_server = address.as_bytes().ends_with(DNS_PORT);
    let server = directory.get(count.service).server;
    let advice = match (is_name_server, server.is_some()) {
        (true, _) => "repair that name server, or take it out of /etc/resolv.conf",
        (_, true) => "see where that service's own requests spend their time, with `analyze spans`",
        _ => "record that service too, to see whether it or the network takes the time",
    };
    let name = if is_name_server { format!("the name server {peer}") } else { peer.clone() };
    let words = Words {
        cause: format!(
            "{}{}",
            answers(&name, count, time),
            slow.place_of_calls(&finding).replacen(" in ", ", made in ", 1)
        ),
        advice: advice.into(),
        // The chain is news only where it leads into the server.
        adds_chain: finding.cause().is_some_and(|cause| cause.chain.next.is_some()),
        peer: Some(peer.clone()),
        server,
        callee: Some(address.clone()),
        ..Words::default()
    };
    Some(finding.saying(words))
}

/// Only the last step tells a slow server from a slow way there, so the words blame neither.
fn answers(peer: &str, CallCount { calls, unanswered, .. }: CallCount, time: Nanos) -> String {
    let (mean, all) = (Nanos(time.0 / calls), counted(calls, "call"));
    match unanswered * 2 > calls {
        true => format!("{} of {all} to {peer} got no answer within {mean}", grouped(unanswered)),
        false => format!("{all} to {peer} took {mean} on average"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::{Position, ServiceIx};

    #[test]
    fn a_timeout_is_not_called_an_answer() {
        let count = |unanswered| CallCount { service: ServiceIx::new(0), calls: 4, unanswered };
        assert_eq!(
            answers("db", count(0), Nanos::from_millis(800)),
            "4 calls to db took 200ms on average"
        );
        assert_eq!(
            answers("db", count(3), Nanos::from_millis(800)),
            "3 of 4 calls to db got no answer within 200ms"
        );
    }
}
