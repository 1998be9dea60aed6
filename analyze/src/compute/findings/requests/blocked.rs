//! Requests spend their time blocked for one reason, in their own thread or behind the one that will read them.

use offtrace_format::Nanos;

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::causes::chain::{Chain, Root};
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;
use crate::model::catalog::Catalog;
use crate::stacks::classify::reasons::ReasonIx as R;

/// Where most requests sleep for so long, they are long polls.
const MIN_LONG_POLL: Nanos = Nanos::from_millis(900);
/// PostgreSQL's title of a session that holds its locks while it waits for its client.
const IDLE_HOLDER_TITLE: &str = "idle in transaction";

struct Rule {
    reason: R,
    kind: Kind,
    awaited: &'static str,
    advice: &'static str,
}

#[rustfmt::skip]
const RULES: [Rule; 10] = [
    Rule { reason: R::LOCK, kind: Kind::Lock, awaited: "a lock", advice: "have its holder release it sooner, and wait for nothing while it holds it" },
    Rule { reason: R::GIL, kind: Kind::Gil, awaited: "the interpreter's global lock (the GIL, or Ruby's GVL)", advice: "move the computation to another process, or serve from more processes" },
    Rule { reason: R::GC, kind: Kind::Gc, awaited: "garbage collection", advice: "allocate less, or give the collector more memory" },
    Rule { reason: R::DISK, kind: Kind::Disk, awaited: "the disk", advice: "read, write or sync less often for each request, or use a faster device" },
    Rule { reason: R::PAGE_FAULT, kind: Kind::Memory, awaited: "page faults", advice: "give it enough memory for the pages that it uses" },
    Rule { reason: R::MEMORY, kind: Kind::Memory, awaited: "memory", advice: "give it enough memory for the pages that it uses" },
    Rule { reason: R::PIPE, kind: Kind::Stall, awaited: "a pipe", advice: "speed up the process at the pipe's other end, or do not wait for it while serving" },
    Rule { reason: R::CHILD, kind: Kind::Stall, awaited: "a child process", advice: "speed up that program, or do not run it for each request" },
    Rule { reason: R::STOPPED, kind: Kind::Stall, awaited: "the stopped process to be continued", advice: "find out who stops or freezes it, such as a debugger or a snapshot" },
    Rule { reason: R::SLEEP, kind: Kind::Stall, awaited: "a timer", advice: "find out why that code sleeps: it may be retrying, or polling" },
];

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let share_of = |rule: &Rule| slow.share_of(|_, chain| slow.reason(chain) == Some(rule.reason));
    let (share, rule) = RULES
        .iter()
        .map(|rule| (share_of(rule), rule))
        .max_by(|one, other| one.0.total_cmp(&other.0))?;
    let sums = &slow.services.sums[slow.service];
    if share < MAIN_SHARE
        || rule.reason == R::SLEEP
            && slow.requests.median >= MIN_LONG_POLL
            && slow.requests.count * 4 > sums.sum.count
    {
        return None;
    }
    let is_wanted = |_: &Instant, chain: &Chain| slow.reason(chain) == Some(rule.reason);
    let finding = slow.finding(
        rule.kind,
        (share, &format!("waiting for {}", rule.awaited.split(" (").next()?)),
        is_wanted,
    )?;
    let is_queued = slow.share_of(|instant, chain| instant.is_queued && is_wanted(instant, chain))
        * 2.0
        > share;
    let who = if is_queued { "The thread that should serve them waits" } else { "They wait" };
    let has_holder = finding.cause().is_some_and(|cause| {
        cause.chain.next.is_some() || matches!(cause.chain.root, Root::Blocked(_, _, Some(_)))
    });
    let suspects = idle_holders(slow.analysis.catalog, &finding)
        .filter(|_| rule.reason == R::LOCK && !has_holder);
    let cause = format!("{who} for {}{}", rule.awaited, slow.place_of(&finding));
    Some(finding.saying(match suspects {
        Some(suspects) => Words {
            cause: format!("{cause}. The lock names no holder, but {suspects}"),
            advice: "have that session's client commit or roll back, or end the session".into(),
            ..Words::default()
        },
        None => Words {
            cause,
            advice: rule.advice.into(),
            adds_chain: true,
            is_generic: true,
            ..Words::default()
        },
    }))
}

/// The other sessions of the same server that wait for their clients with locks in hand.
fn idle_holders(catalog: &Catalog, finding: &Finding) -> Option<String> {
    let victim = catalog.process_of(finding.longest.thread);
    let siblings = catalog
        .processes
        .values()
        .filter(|it| (it.recording, it.parent_pid) == (victim.recording, victim.parent_pid));
    let titled = siblings
        .filter_map(|process| Some((process.pid, catalog.shareable_title(process)?.to_utf8())));
    let idle = Vec::from_iter(titled.filter(|(_, title)| title.contains(IDLE_HOLDER_TITLE)));
    match &idle[..] {
        [] => None,
        [(pid, title)] => Some(format!(
            "one session waits for its client inside a transaction: pid {pid}, \"{}\"",
            title.trim_end()
        )),
        [(pid, title), ..] => Some(format!(
            "{} sessions wait for their clients inside transactions, such as pid {pid}, \"{}\"",
            idle.len(),
            title.trim_end()
        )),
    }
}
