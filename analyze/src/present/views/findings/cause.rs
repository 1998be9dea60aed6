//! A finding's cause, for programs.

use offtrace_format::Text;
use serde_json::{Value, json};

use crate::compute::causes::chain::{Link, Root};
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::{peer_name, short_name, socket_name};
use crate::compute::common::pods;
use crate::compute::findings::finding::{Detail, Finding, Kind, Origin};
use crate::compute::why::step::Head;
use crate::ingest::slice::Actor;
use crate::model::sockets::is_client;
use crate::present::naming;

pub fn json(analysis: &Analysis, finding: &Finding) -> Value {
    let words = finding.words();
    let peer = words.and_then(|words| words.peer.clone());
    if let Some(in_callee) = words.and_then(|words| words.in_callee.as_ref()) {
        let mut cause = json(analysis, in_callee);
        if cause["peer"].is_null() {
            cause["peer"] = json!(peer);
        }
        return cause;
    }
    let cause = finding.cause().filter(|cause| !matches!(cause.origin, Origin::Stuck(_)));
    let waiting = |link: &Link, is_runnable| {
        let stack = naming::stack_of_wait(analysis, link.thread, link.kind, is_runnable);
        (Some(Actor::Thread(link.thread)), Some(stack))
    };
    let root = cause.map(|cause| &cause.chain.root);
    let is_own_wait = cause.is_some_and(|cause| cause.chain.next.is_none());
    let (actor, stack) = match (&finding.detail, root) {
        (Detail::Cycle(..), _) => {
            finding.place.map(|link| waiting(&link, false)).unwrap_or_default()
        }
        (_, Some(Root::Cycle(links))) => waiting(&links[0], false),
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
        (_, Some(Root::Blocked(link, ..)))
            if !(is_own_wait && finding.kind == Kind::Hang && words.is_some()) =>
        {
            waiting(link, false)
        }
        _ => (words.and_then(|words| words.culprit), None),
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
    let called = || match root {
        Some(&Root::Blocked(Link { thread, socket: Some(socket), .. }, ..))
            if is_client(analysis.catalog.sockets.get(socket)) =>
        {
            Some(peer_name(analysis.catalog, thread, socket).0)
        }
        _ => None,
    };
    let (catalog, step) =
        (analysis.catalog, finding.last_step.as_deref().cloned().unwrap_or_default());
    let thread =
        if let Some(Actor::Thread(thread)) = actor { thread } else { finding.longest.thread };
    let (tid, comm, stack) = match step.culprit {
        Some((pid, comm)) => (Some(pid.0), Some(comm.to_utf8()), None),
        None => (
            actor.and_then(|actor| catalog.tid_of(actor)).map(|tid| tid.0),
            actor.map(|actor| naming::comm(analysis, actor)),
            stack,
        ),
    };
    json!({
        "tid": tid,
        "comm": comm,
        "stack": stack,
        "object": link.and_then(|link| object(analysis, link)),
        "cgroup": quota.map(|quota| &quota.cgroup).or(step.cgroup.as_ref()).map(Text::to_utf8),
        "peer": peer.or(step.peer).or_else(called),
        "host": catalog.has_many_hosts().then(|| catalog.host_of(thread).to_utf8()),
        "device": step.device.map(|device| device.to_utf8()),
        "pod": pods::of_process(catalog.process_of(thread)),
    })
}

pub fn object(analysis: &Analysis, link: Link) -> Option<String> {
    let (catalog, process) = (analysis.catalog, analysis.catalog.threads[link.thread].process);
    let socket = link.socket.map(|socket| socket_name(catalog.sockets.get(socket)));
    socket.or_else(|| Some(short_name(catalog, process, link.object?)))
}
