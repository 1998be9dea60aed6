//! Was it the peer, or the way there? TCP's own figures tell lost packets, a full accept queue, Nagle's
//! algorithm, a closed window, a limit on bandwidth and a long round trip apart.

use offtrace_format::Nanos;

use super::tcp::{Overflow, Peer, TcpCause, TcpSums};
use super::{Facts, MAIN_SHARE};
use crate::base::ids::ServiceIx;
use crate::base::words::{counted, per_second, share, size};
use crate::compute::common::names;
use crate::compute::common::objects::peer_name;
use crate::compute::findings::finding::{Finding, Kind, LastStep, Stall, Words};
use crate::compute::requests::services::RequestSums;
use crate::compute::requests::turns::{Side, Transfer};
use crate::model::sockets::is_client;

/// For a finding of its own: in all, and as the mean of a call or of a delay.
const MIN_TIME: Nanos = Nanos::from_millis(200);
const MIN_EACH: Nanos = Nanos::from_millis(30);
const MIN_DROPS: u64 = 3;
const FAST_MEGABITS_PER_SECOND: f64 = 100.0;

pub fn explain(facts: &Facts, finding: &Finding) -> Option<LastStep> {
    let catalog = facts.analysis.catalog;
    let called = finding
        .words()
        .and_then(|words| words.callee.clone())
        .map(|address| (finding.longest.thread, address, true));
    let awaited = || {
        let link = finding.last_wait()?;
        let socket = catalog.sockets.get(link.socket?);
        Some((
            link.thread,
            if is_client(socket) { &socket.remote } else { &socket.local }.clone(),
            is_client(socket),
        ))
    };
    let (thread, address, is_called) = called.or_else(awaited)?;
    let peer = Peer { recording: catalog.process_of(thread).recording, address, is_called };
    let waited = match &finding.requests {
        Some(requests) => Nanos((finding.thread_time.0 as f64 * requests.share) as u64),
        None => finding.thread_time,
    };
    let main = facts.evidence.tcp.main(&peer);
    match main.filter(|(_, sums)| share(sums.time, waited) >= MAIN_SHARE) {
        Some((cause, sums)) => Some(step(facts, &peer, cause, sums)),
        None => {
            let leads_on = finding.cause().is_some_and(|cause| cause.chain.next.is_some());
            let is_clean = main.is_none_or(|(_, sums)| share(sums.time, waited) < MAIN_SHARE / 4.0);
            let sums = requests(facts, &peer).max_by_key(|sums| sums.sum.time);
            let download = sums.filter(|_| peer.is_called && !leads_on).and_then(download);
            download.or_else(|| acquittal(facts, finding, &peer).filter(|_| is_clean))
        }
    }
}

/// Only the sender's TCP knows what holds its data back. More arrives while a piece lies unread, so
/// that time counts for the rate.
fn download(calls: &RequestSums) -> Option<LastStep> {
    let Transfer { bytes, time } = calls.transfers;
    (share(calls.awaited_transfer_time, calls.sum.time) >= MAIN_SHARE).then(|| LastStep {
        cause: format!(
            "The answers began soon and arrived slowly: {} took {time}, which is {:.1} Mbit/s for a connection. The limit is the bandwidth, or the pace at which the server sends",
            size(bytes),
            megabits_per_second(bytes, time)
        ),
        advice: Some("record the server too, whose TCP tells the two apart, or look for a shaper with `tc -s qdisc`; or fetch less".into()),
        ..LastStep::default()
    })
}

fn megabits_per_second(bytes: u64, time: Nanos) -> f64 {
    per_second(bytes, time) as f64 * 8e-6
}

/// A packet that is lost on its way back leaves no sign at this end.
fn acquittal(facts: &Facts, finding: &Finding, peer: &Peer) -> Option<LastStep> {
    let (catalog, words) = (facts.analysis.catalog, finding.words()?);
    let is_tcp = finding
        .place
        .and_then(|link| link.socket)
        .is_some_and(|at| catalog.sockets.get(at).protocol.as_bytes() == b"tcp");
    let is_known = catalog.recordings[peer.recording].has_hook("tcp_retransmit_skb");
    (finding.kind == Kind::SlowCall && is_tcp && is_known && words.server.is_none() && !words.adds_chain).then(|| LastStep {
        cause: "TCP sent them at once and over a short way, so that service most likely takes the time itself".into(),
        advice: Some("record that service too".into()),
        ..LastStep::default()
    })
}

fn overflow<'a>(facts: &Facts<'a>, peer: &Peer) -> Option<&'a Overflow> {
    facts.evidence.tcp.overflows.get(&(peer.recording, peer.address.clone()))
}

fn full_queue(address: &str, Overflow { backlog, drops }: &Overflow) -> (String, String) {
    (
        format!("The accept queue of {address} was full: with a backlog of {backlog}, it dropped {}", counted(*drops, "packet")),
        "raise the backlog that the server gives to listen(), and net.core.somaxconn, or have it accept sooner".into(),
    )
}

fn step(facts: &Facts, peer: &Peer, cause: TcpCause, sums: &TcpSums) -> LastStep {
    let (name, _) = peer_name(facts.analysis.catalog, sums.longest.thread, sums.socket);
    let (time, mean) = (sums.time, Nanos(sums.time.0 / sums.count));
    let (cause, advice): (String, String) = match (cause, overflow(facts, peer)) {
        (TcpCause::UnansweredSyn, Some(overflow)) => {
            let (queue, advice) = full_queue(&name, overflow);
            (format!("{queue}. Connections waited {time} for their SYNs to be retransmitted"), advice)
        }
        (TcpCause::Loss, Some(overflow)) => {
            let (queue, advice) = full_queue(&name, overflow);
            (format!("{queue}. Connections waited {time} for their first packets to be retransmitted"), advice)
        }
        (TcpCause::UnansweredSyn, None) => (
            format!("Connecting to {name} took {time}: a SYN got no answer and was retransmitted, {}", counted(sums.retransmits.max(sums.count), "time")),
            "on that host, see whether its accept queue overflows, with `nstat -az TcpExtListenOverflows`; if not, a firewall or the route drops them".into(),
        ),
        (TcpCause::Loss, None) => (
            format!("Packets to {name} were lost: TCP retransmitted {}, and waited {time} to do so", counted(sums.retransmits, "segment")),
            "look for drops on the way, with `ip -s link`, `tc -s qdisc`, `mtr` and the firewall's counters".into(),
        ),
        (TcpCause::InboundLoss, _) => (
            format!("Packets from {name} were lost or reordered: {} arrived ahead of a missing one, in waits of {time}", counted(sums.out_of_order, "segment")),
            "look for drops on the way back, with `ip -s link`, `tc -s qdisc`, `mtr` and the firewall's counters".into(),
        ),
        (TcpCause::ClosedWindow, _) => (
            format!("The receiver, {name}, does not read fast enough: its TCP receive window held the data back for {time}"),
            "record the receiver, to see what it does between its reads; the network is not the limit".into(),
        ),
        (TcpCause::Nagle, _) => (
            format!("Nagle's algorithm held the last piece of {} to {name} for {mean} each, until a delayed ACK came", counted(sums.count, "message")),
            "set TCP_NODELAY on the sending socket, or send each message with one call".into(),
        ),
        (TcpCause::Bandwidth, _) => (
            format!(
                "The bandwidth to {name} is the limit: {} took {time}, which is {:.1} Mbit/s for a connection, while the receiver had room",
                size(sums.sent_bytes),
                megabits_per_second(sums.sent_bytes, time)
            ),
            "look for a shaper with `tc -s qdisc`, and for a slow or full link on the way; or send less".into(),
        ),
        (TcpCause::RoundTrip, _) => (
            format!("A round trip to {name} takes at least {}, and those came to {time}", sums.min_rtt),
            "make fewer round trips, by batching calls and keeping connections open, or move the two closer together".into(),
        ),
    };
    LastStep {
        kind: Some(Kind::Network),
        cause,
        advice: Some(advice),
        peer: Some(name),
        ..LastStep::default()
    }
}

fn requests<'a>(facts: &Facts<'a>, peer: &Peer) -> impl Iterator<Item = &'a RequestSums> {
    let (services, catalog) = (facts.services, facts.analysis.catalog);
    let side = if peer.is_called { Side::Called } else { Side::Served };
    let own = services
        .directory
        .iter()
        .filter(move |(_, key, _)| key.side == side && key.address == peer.address);
    let sums = own.map(|(service, ..)| &services.sums[service]);
    sums.filter(move |sums| {
        sums.threads.iter().any(|&thread| catalog.process_of(thread).recording == peer.recording)
    })
}

/// For a program that serves no requests, or whose requests do not show the delay.
pub fn findings(facts: &Facts) -> Vec<Finding> {
    let of_delays = facts.evidence.tcp.delays.keys().filter_map(|peer| of_delays(facts, peer));
    let listeners = facts.evidence.tcp.overflows.keys().map(|(recording, address)| Peer {
        recording: *recording,
        address: address.clone(),
        is_called: false,
    });
    let downloads =
        facts.services.directory.iter().filter_map(|(called, ..)| of_downloads(facts, called));
    of_delays
        .chain(listeners.filter_map(|peer| of_listener(facts, &peer)))
        .chain(downloads)
        .collect()
}

fn of_downloads(facts: &Facts, called: ServiceIx) -> Option<Finding> {
    let (directory, calls) = (&facts.services.directory, &facts.services.sums[called]);
    let (bytes, time) = (calls.transfers.bytes, calls.awaited_transfer_time);
    let service = directory.get(called);
    if directory.key(called).side != Side::Called
        || service.server.is_some()
        || time < MIN_TIME
        || time.0 / calls.sum.count < MIN_EACH.0
        || megabits_per_second(bytes, time) >= FAST_MEGABITS_PER_SECOND
    {
        return None;
    }
    let (thread, peer) = (*calls.threads.first()?, service.server_name.clone());
    let stall = Stall { thread, time: facts.analysis.catalog.threads[thread].observed };
    let program = directory.key(called).program.to_utf8();
    let fact = Some(format!("{program} waited {time} for the rest of the answers of {peer}"));
    let finding = Finding {
        count: calls.sum.count,
        last_step: Some(LastStep { peer: Some(peer), ..download(calls)? }.into()),
        ..Finding::of_stall(Kind::Network, stall, time.min(stall.time.length()))
    };
    Some(finding.saying(Words { fact, ..Words::default() }))
}

fn of_delays(facts: &Facts, peer: &Peer) -> Option<Finding> {
    let (catalog, (cause, sums)) = (facts.analysis.catalog, facts.evidence.tcp.main(peer)?);
    let (count, all) = requests(facts, peer)
        .fold((0, Nanos::ZERO), |(count, time), of| (count + of.sum.count, time + of.sum.time));
    let has_suffered = match cause {
        // Neither is part of a request's time at this end.
        TcpCause::UnansweredSyn | TcpCause::Nagle => true,
        // Any server has some clients that are far away, or that read slowly.
        _ if !peer.is_called => count > 0 && sums.time.0 / count >= MIN_EACH.0,
        TcpCause::Loss | TcpCause::InboundLoss => {
            sums.longest.time.length() >= Nanos(MIN_TIME.0 / 2)
        }
        TcpCause::RoundTrip => sums.min_rtt >= MIN_EACH && count > 0,
        TcpCause::Bandwidth | TcpCause::ClosedWindow => count == 0 || all.0 / count >= MIN_EACH.0,
    };
    if !has_suffered
        || sums.time < MIN_TIME
        || all > Nanos::ZERO && share(sums.time, all) < MAIN_SHARE
    {
        return None;
    }
    let (step, program) = (
        step(facts, peer, cause, sums),
        catalog.process_name(catalog.process_of(sums.longest.thread)).to_utf8(),
    );
    let fact =
        format!("{program} lost {} on its connections to {}", sums.time, step.peer.as_ref()?);
    let cost = sums.time.min(catalog.recordings[peer.recording].analyzed().length());
    let finding = Finding {
        count: sums.count,
        thread_time: sums.time,
        last_step: Some(step.into()),
        ..Finding::of_stall(Kind::Network, sums.longest, cost)
    };
    Some(finding.saying(Words { fact: Some(fact), ..Words::default() }))
}

/// The clients whose packets it has dropped are not seen here, so it has no cost.
fn of_listener(facts: &Facts, peer: &Peer) -> Option<Finding> {
    let overflow = overflow(facts, peer).filter(|overflow| overflow.drops >= MIN_DROPS)?;
    let is_told = facts
        .evidence
        .tcp
        .main(&Peer { is_called: true, ..peer.clone() })
        .is_some_and(|(cause, _)| cause <= TcpCause::Loss);
    let thread = *requests(facts, peer).next().filter(|_| !is_told)?.threads.first()?;
    let (catalog, address) = (facts.analysis.catalog, peer.address.to_utf8());
    let (cause, advice) = full_queue(&address, overflow);
    let fact = format!(
        "{} turns connections away, and each of those clients waits a second or more to try again",
        names::process(catalog, catalog.threads[thread].process)
    );
    let step = LastStep {
        kind: Some(Kind::Network),
        cause,
        advice: Some(advice),
        peer: Some(address),
        ..LastStep::default()
    };
    let finding = Finding::of_stall(
        Kind::Network,
        Stall { thread, time: catalog.threads[thread].observed },
        Nanos::ZERO,
    );
    Some(
        Finding { count: overflow.drops, last_step: Some(step.into()), ..finding }
            .saying(Words { fact: Some(fact), ..Words::default() }),
    )
}
