//! Puts the findings about requests together with those about threads, so that each cause is told once.

use std::cmp::Reverse;

use indexmap::IndexSet;
use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use super::cpu_bound;
use crate::base::ids::{ServiceIx, ThreadIx};
use crate::compute::causes::chain::{Link, Root};
use crate::compute::common::analysis::Analysis;
use crate::compute::findings::finding::{Detail, Finding, Kind};
use crate::compute::findings::rank::MAX_FINDINGS;
use crate::compute::requests::request::TimePart;
use crate::compute::requests::services::{RequestSums, Services};
use crate::compute::requests::suffering::suffering;
use crate::ingest::slice::Actor;
use crate::model::sockets::is_client;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Poll;

/// With fewer, a process's requests say too little about its health.
const MIN_REQUESTS: u64 = 5;
const MIN_STALL: Nanos = Nanos::from_millis(50);

/// Both lists have the worst first, and so has the result.
pub fn merged(
    analysis: &Analysis,
    services: &Services,
    of_requests: Vec<Finding>,
    mut of_threads: Vec<Finding>,
) -> Vec<Finding> {
    let absorb = |finding| absorb(analysis, finding, &mut of_threads);
    let mut findings = Vec::from_iter(of_requests.into_iter().map(absorb));
    findings.sort_by_key(|finding| Reverse(finding.cost));
    join_callers(&mut findings);
    drop_guesses(analysis, services, &mut of_threads);
    // Where requests wait for a CPU longer than they compute, that comes first.
    let is_minor = |finding: &mut Finding| {
        finding.kind == Kind::CpuBound
            && finding.requests.as_ref().is_some_and(|facts| facts.share < cpu_bound::MIN_SHARE)
    };
    let minor = Vec::from_iter(findings.extract_if(.., is_minor));
    findings.extend(
        of_threads
            .extract_if(.., |finding| !minor.is_empty() && finding.kind == Kind::CpuContention),
    );
    findings.extend(minor.into_iter().chain(of_threads));
    findings.sort_by_key(|finding| finding.kind != Kind::Deadlock);
    findings.truncate(MAX_FINDINGS);
    findings
}

/// Takes the findings about the same trouble out of `others`. The first of them lends its kind.
fn absorb(analysis: &Analysis, mut finding: Finding, others: &mut Vec<Finding>) -> Finding {
    let origin = |finding: &Finding| finding.cause().map(|cause| cause.origin.clone());
    let reason = |finding: &Finding| finding.place.map(|link| analysis.reason(link.kind));
    let program = |thread| analysis.catalog.process_name(analysis.catalog.process_of(thread));
    let victims = FxHashSet::from_iter(finding.victims.iter().copied());
    let shares_victims =
        |other: &Finding| other.victims.iter().any(|victim| victims.contains(victim));
    let is_same = |other: &mut Finding| {
        let origin_of_other = origin(other);
        let peer = other
            .place
            .and_then(|link| link.socket)
            .map(|socket| &analysis.catalog.sockets.get(socket).remote);
        match other.kind {
            Kind::Throttled => false,
            // Threads that compute take the CPUs from each other.
            Kind::CpuContention => {
                let rival = other.cause().map(|cause| &cause.chain.root);
                matches!(finding.kind, Kind::CpuBound | Kind::PoolExhausted)
                    && shares_victims(other)
                    && matches!(rival, Some(&Root::Runnable(link, Some(Actor::Thread(rival)))) if program(rival) == program(link.thread))
            }
            _ if origin_of_other.is_some() && origin_of_other == origin(&finding) => true,
            _ if peer.is_some()
                && peer == finding.words().and_then(|words| words.callee.as_ref()) =>
            {
                true
            }
            _ => shares_victims(other) && reason(other) == reason(&finding),
        }
    };
    let same = Vec::from_iter(others.extract_if(.., is_same));
    let mut others_held_up = IndexSet::<ThreadIx>::from_iter(
        same.iter().flat_map(|other| other.victims.iter().copied()),
    );
    others_held_up.retain(|victim| !victims.contains(victim));
    let lender = same.into_iter().find(|other| other.kind != Kind::Stall && shares_victims(other));
    finding.victims.extend(others_held_up);
    let Some(other) = lender else { return finding };
    match &finding.detail {
        Detail::Worded(words) if words.is_generic && other.kind == Kind::Deadlock => {
            Finding { requests: finding.requests, ..other }
        }
        // Threads that hand a lock round look like a full pool, and more of them would not help.
        _ if (finding.kind, other.kind) == (Kind::Lock, Kind::PoolExhausted) => finding,
        _ if matches!(
            other.kind,
            Kind::EventLoop | Kind::PoolExhausted | Kind::Hang | Kind::Gil
        ) =>
        {
            Finding { kind: other.kind, ..finding }
        }
        _ => finding,
    }
}

/// Where a service waits for another that has a finding, the first goes on with the cause of the second.
fn join_callers(findings: &mut Vec<Finding>) {
    let callee = |finding: &Finding| finding.words()?.server;
    let serves = |finding: &Finding, service: Option<ServiceIx>| {
        finding.words().is_some()
            && finding.requests.as_ref().is_some_and(|facts| Some(facts.service) == service)
    };
    // The far end of a chain of calls is joined first.
    while let Some((caller, server)) = (0..findings.len()).find_map(|caller| {
        let service = callee(&findings[caller]);
        let server = findings
            .iter()
            .position(|other| serves(other, service))
            .filter(|&server| server != caller)?;
        let next = callee(&findings[server]);
        (!findings.iter().any(|other| serves(other, next))).then_some((caller, server))
    }) {
        let server_finding = findings.remove(server);
        if let Detail::Worded(words) = &mut findings[caller - usize::from(server < caller)].detail {
            (words.server, words.adds_chain) = (None, false);
            words.in_callee = Some(server_finding);
        }
    }
}

/// Whether a wait for a message or a CPU matters can only be guessed from stacks. In a server, its requests tell.
fn drop_guesses(analysis: &Analysis, services: &Services, findings: &mut Vec<Finding>) {
    let (catalog, served) = (analysis.catalog, services.served());
    let sums = || {
        served
            .iter()
            .map(|&service| &services.sums[service])
            .filter(|sums| sums.sum.count >= MIN_REQUESTS)
    };
    let serving = FxHashSet::from_iter(sums().flat_map(|sums| sums.threads.iter().copied()));
    let servers =
        FxHashSet::from_iter(serving.iter().map(|&thread| catalog.threads[thread].process));
    findings.retain(|finding| {
        let (thread, time) = (finding.longest.thread, finding.longest.time);
        let is_own_call = !serving.contains(&thread)
            && finding
                .place
                .and_then(|link| link.socket)
                .is_some_and(|socket| is_client(catalog.sockets.get(socket)));
        let delayed_requests = time.length() >= MIN_STALL
            && matches!(finding.detail, Detail::Usually(_) | Detail::None)
            && sums().any(|sums| {
                sums.slow.slow.threads.contains_key(&thread)
                    && sums.slow.slow.covers(time)
                    && sums.p50.0 * 4 < time.length().0
            });
        let lacked_a_cpu = |sums: &RequestSums| {
            let is_delay =
                |part| matches!(part, TimePart::Queued | TimePart::Waiting(ReasonIx::CPU));
            sums.parts.share_of(is_delay) >= 0.5
                || suffering(sums).is_some_and(|(_, is_slow)| is_slow)
        };
        match finding.kind {
            _ if !servers.contains(&catalog.threads[thread].process) => true,
            // It waited for its next request in another way than usual.
            Kind::EventLoop
                if finding.place.is_some_and(|link| is_for_requests(analysis, link)) =>
            {
                false
            }
            Kind::Stall => is_own_call || delayed_requests,
            Kind::CpuContention => {
                !serving.contains(&thread)
                    || sums().any(|sums| sums.threads.contains(&thread) && lacked_a_cpu(sums))
            }
            _ => true,
        }
    });
}

fn is_for_requests(analysis: &Analysis, link: Link) -> bool {
    let poll = link.kind.stack.and_then(|stack| analysis.classifier.poll(stack, link.kind.state));
    poll == Some(Poll::Loop) && analysis.reason(link.kind) != ReasonIx::STOPPED
        || link.socket.is_some_and(|socket| analysis.catalog.sockets.get(socket).is_server)
}
