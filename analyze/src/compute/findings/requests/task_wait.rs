//! Requests wait inside a runtime's scheduler, where no thread is blocked for them.

use super::handlers::HandlerWait;
use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::common::{places, task_words};
use crate::compute::findings::finding::{Finding, Kind, Words};

/// Where most requests wait so long for a signal or a timer, they are long polls.
const MIN_LONG_POLL_MS: u64 = 900;

/// They queue for a lock, a semaphore or a channel that others have.
pub fn behind_a_holder(slow: &SlowService) -> Option<Finding> {
    let waits = slow.handler_waits();
    let (found, thing) = waits.iter().find_map(|found| Some((found, found.thing?)))?;
    let (kind, advice) = match found.wait.0 {
        "mutex" | "lock" => (
            Kind::Lock,
            "have the holder do that slow work before it takes the lock, or use a lock for each key",
        ),
        _ => (Kind::Queueing, "raise that limit, or make the work behind it quicker"),
    };
    let holder = task_words::holder(slow.analysis, found.wait, found.sums.holder());
    worded(slow, found, (kind, thing), (format!(". {holder}"), advice))
}

/// Nothing that the kernel saw explains them.
pub fn elsewhere(slow: &SlowService) -> Option<Finding> {
    let waits = slow.handler_waits();
    let found = waits.first()?;
    let is_usual = slow.requests.count * 4 > slow.services.sums[slow.service].sum.count;
    let (kind, thing, advice) = match found.wait.0 {
        "sleep" if !is_usual || slow.requests.median.0 / 1_000_000 < MIN_LONG_POLL_MS => (
            Kind::Stall,
            "a timer",
            "find out why that code sleeps: it may be retrying, or polling",
        ),
        "gc" => (Kind::Gc, "garbage collection", "allocate less, or raise GOGC or GOMEMLIMIT"),
        "system-call" => (
            Kind::Stall,
            "a system call",
            "see what its thread waits for, with `analyze top --hide-idle`",
        ),
        "cpu" => (
            Kind::Queueing,
            "a thread to run on",
            "see what the other goroutines compute, with `analyze flamegraph --weight on-cpu`, or raise GOMAXPROCS",
        ),
        // A long poll waits in these ways too, unless it is the exception or for a library's pool.
        "select" | "channel" | "condition" | "queue" | "other"
            if !is_usual || is_for_a_pool(slow, found) =>
        {
            (
                Kind::Queueing,
                "another task",
                "see what should end that wait; if it is for a pooled connection, make the pool larger",
            )
        }
        _ => return None,
    };
    worded(slow, found, (kind, thing), (String::new(), advice))
}

fn is_for_a_pool(slow: &SlowService, found: &HandlerWait) -> bool {
    let is_it = |name: &str| {
        name.to_lowercase().contains("pool")
            || name.ends_with("sql.(*DB).conn")
            || name.ends_with(".Acquire")
    };
    slow.analysis.stacks.functions_of(found.stack).any(|function| is_it(&function.name))
}

fn worded(
    slow: &SlowService,
    found: &HandlerWait,
    (kind, thing): (Kind, &str),
    (more, advice): (String, &str),
) -> Option<Finding> {
    let share = Some(found.share).filter(|&share| share >= MAIN_SHARE)?;
    let finding =
        slow.finding(kind, (share, &format!("waiting for {thing} (sampled)")), |_, _| false)?;
    let cause = format!(
        "Their {}s wait for {thing}{}{more}",
        found.noun,
        places::task_place(slow.analysis, found.stack)
    );
    Some(finding.saying(Words {
        cause,
        advice: advice.into(),
        is_of_tasks: true,
        ..Words::default()
    }))
}
