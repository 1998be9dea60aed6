//! A finding's cause, for programs.

use serde_json::{Value, json};

use crate::compute::activity::Activity;
use crate::compute::analysis::Analysis;
use crate::compute::causes::chain::{Link, Root};
use crate::compute::findings::finding::{Detail, Finding, Kind, Origin};
use crate::compute::objects::{short_name, socket_name};
use crate::compute::why::step::Head;
use crate::ingest::slice::Actor;
use crate::present::naming;

pub fn json(analysis: &Analysis, finding: &Finding) -> Value {
    let cause = finding.cause().filter(|cause| !matches!(cause.origin, Origin::Stuck(_)));
    let waiting = |link: &Link, is_runnable| {
        let stack = naming::stack_of_wait(analysis, link.thread, link.kind, is_runnable);
        (Some(Actor::Thread(link.thread)), Some(stack))
    };
    let root = cause.map(|cause| &cause.chain.root);
    let is_own_wait = cause.is_some_and(|cause| cause.chain.next.is_none());
    let (actor, stack) = match (&finding.detail, root) {
        (Detail::Cycle(links), _) | (_, Some(Root::Cycle(links))) => waiting(&links[0], false),
        (_, Some(&Root::Running(thread, seen_in))) => {
            let stack = seen_in.and_then(|kind| kind.stack);
            let stack = stack.map(|_| naming::stack_of(analysis, thread, Activity::Running, stack));
            (Some(Actor::Thread(thread)), stack)
        }
        (_, Some(&(Root::Runnable(_, actor @ Some(_)) | Root::Blocked(_, _, actor @ Some(_))))) => {
            (actor, None)
        }
        (_, Some(Root::Runnable(link, None))) if finding.kind != Kind::CpuContention => {
            waiting(link, true)
        }
        // With no wake-up to follow, the victim is all that is known, and it is no culprit.
        (_, Some(Root::Blocked(_, Head::NoWakeup | Head::Lost, _))) if is_own_wait => (None, None),
        (_, Some(Root::Blocked(link, ..))) => waiting(link, false),
        _ => (None, None),
    };
    let quota = match (&finding.detail, root) {
        (Detail::Quota(quota), _) => Some(quota),
        (_, Some(Root::Throttled(_, quota))) => Some(&**quota),
        _ => None,
    };
    let is_about_a_lock =
        matches!(finding.kind, Kind::Deadlock | Kind::Hang | Kind::Lock | Kind::PoolExhausted);
    let link = match root {
        Some(&Root::Blocked(link, ..)) if !is_about_a_lock => Some(link),
        _ => finding.place.filter(|_| is_about_a_lock),
    };
    json!({
        "tid": actor.and_then(|actor| analysis.catalog.tid_of(actor)).map(|tid| tid.0),
        "comm": actor.map(|actor| naming::comm(analysis, actor)),
        "stack": stack,
        "object": link.and_then(|link| object(analysis, link)),
        "cgroup": quota.map(|quota| quota.cgroup.to_utf8()),
    })
}

pub fn object(analysis: &Analysis, link: Link) -> Option<String> {
    let (catalog, process) = (analysis.catalog, analysis.catalog.threads[link.thread].process);
    let socket = link.socket.map(|socket| socket_name(catalog.sockets.get(socket)));
    socket.or_else(|| Some(short_name(catalog, process, link.object?)))
}
