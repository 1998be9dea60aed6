//! Names the session that blocks the others, through the whole queue, and the client that it serves.

use super::Facts;
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::common::sessions;
use crate::compute::findings::finding::{Finding, LastStep};
use crate::model::sockets::ANY_PROCESS;
use crate::stacks::classify::reasons::ReasonIx;

pub fn explain(facts: &Facts, finding: &Finding) -> Option<LastStep> {
    let is_behind_a_holder = |chain: &&Chain| {
        // One rival can keep many holders from their CPUs.
        chain.next.is_some()
            && !matches!(chain.root, Root::Runnable(_, Some(_)))
            && chain.first.is_some_and(|link| {
                matches!(facts.analysis.reason(link.kind), ReasonIx::LOCK | ReasonIx::CONDITION)
            })
    };
    // The holders of a lock that changes hands quickly are no one session.
    let chain = finding
        .cause()
        .filter(|cause| !cause.is_of_pool)
        .map(|cause| &cause.chain)
        .filter(is_behind_a_holder)?;
    match (queue(facts, chain), client(facts, chain)) {
        (Some(step), client) => Some(LastStep {
            cause: [step.cause].into_iter().chain(client).collect::<Vec<_>>().join(". "),
            ..step
        }),
        (None, client) => Some(LastStep { cause: client?, ..LastStep::default() }),
    }
}

/// PostgreSQL's sessions, from the first that is waited for to the one that waits for none.
fn queue(facts: &Facts, chain: &Chain) -> Option<LastStep> {
    let (thread, wait) = match chain.root {
        Root::Running(thread, _) => (thread, None),
        Root::Runnable(link, _) | Root::Throttled(link, _) => (link.thread, None),
        Root::Blocked(link, ..) => (link.thread, Some(link.kind)),
        Root::Cycle(_) | Root::Unknown => return None,
    };
    let (mut names, mut awaited, mut last) = (Vec::new(), chain.first.map(|link| link.kind), None);
    for (thread, wait) in
        chain.between.iter().map(|link| (link.thread, Some(link.kind))).chain([(thread, wait)])
    {
        let Some(name) = sessions::describe(facts.analysis, thread, wait, awaited) else { break };
        names.push(name);
        (awaited, last) = (wait, Some(thread));
    }
    let pid = facts.analysis.catalog.process_of(last?).pid;
    let queue = if names.len() > 1 {
        "; give a statement that locks a whole table a lock_timeout, so that no queue forms behind it"
    } else {
        ""
    };
    Some(LastStep {
        cause: format!("The blocking session is {}", names.join(", which waits for ")),
        advice: Some(format!(
            "have the session with pid {pid} finish its transaction, or end it with pg_terminate_backend{queue}"
        )),
        ..LastStep::default()
    })
}

fn client(facts: &Facts, chain: &Chain) -> Option<String> {
    let socket = facts.analysis.catalog.sockets.get(chain.client?);
    let address = Some(socket.remote.to_utf8()).filter(|address| !address.is_empty());
    let program = socket.peer.as_ref().map(|(pid, comm)| match *pid {
        ANY_PROCESS => comm.to_utf8(),
        _ => format!("{} (pid {pid})", comm.to_utf8()),
    });
    let name = Vec::from_iter(program.into_iter().chain(address)).join(" at ");
    (!name.is_empty()).then(|| format!("The holder serves the client {name}"))
}
