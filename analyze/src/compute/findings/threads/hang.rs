//! A wait that should have ended never does: for a lock, a disk, an answer, or a pipe's other end.

use offtrace_format::Nanos;

use super::classes::Classes;
use crate::compute::causes::standstill::MIN_HANG;
use crate::compute::findings::class::{Class, ClassKey, StallKind};
use crate::compute::findings::finding::{Finding, Kind, Stall};
use crate::compute::findings::hangs::lookup::standstill_of;
use crate::compute::findings::loops::MIN_PLAIN_WAITS;
use crate::ingest::slice::Actor;
use crate::stacks::classify::roles::Role;

pub fn detect(classes: &Classes, (pool, sort): ClassKey, class: &Class) -> Option<Finding> {
    let is_forced = matches!(class.role, Role::Exclusion | Role::Forced);
    let sort_of_ended = match sort {
        StallKind::Stuck(signature) if !is_forced => StallKind::Answer(signature),
        StallKind::Stuck(signature) | StallKind::Stranded(signature) => {
            StallKind::Blocked(signature)
        }
        _ => return None,
    };
    let (longest, ended) =
        (class.all().longest?, classes.seen.classes.get(&(pool, sort_of_ended)).map(Class::all));
    let longest_ended =
        ended.and_then(|ended| ended.longest).map_or(Nanos::ZERO, |stall| stall.time.length());
    let is_throughout =
        longest.time == classes.analysis.catalog.recording_of(longest.thread).analyzed();
    let is_hung = (longest.time.length() >= MIN_HANG || is_throughout)
        && longest.time.length() > longest_ended + longest_ended;
    let kind = match sort {
        StallKind::Stranded(_) => {
            (is_hung && !is_behind_work(classes, longest)).then_some(Kind::Hang)?
        }
        // A client may also wait for news, which nobody owes it.
        _ if !is_forced => (is_hung && ended?.count >= MIN_PLAIN_WAITS).then_some(Kind::Hang)?,
        _ if is_hung => Kind::Hang,
        _ if ended.is_some() => return None,
        _ if class.role == Role::Exclusion => Kind::Lock,
        _ => Kind::Stall,
    };
    classes.finding(kind, class.all())
}

/// A full pipe only slows its writer down to the pace of a reader that gets on with its work.
fn is_behind_work(classes: &Classes, stall: Stall) -> bool {
    let Some(standstill) =
        standstill_of(classes.analysis.catalog, &classes.seen.standstills, stall)
    else {
        return true;
    };
    let (first, chain) =
        (Actor::Thread(stall.thread), standstill.chain(Actor::Thread(stall.thread)));
    let is_leaked = standstill
        .waiters
        .get(&first)
        .and_then(|waiter| waiter.dependency.as_ref())
        .is_some_and(|of| of.is_leaked());
    let has_worked =
        |actor: &Actor| standstill.waiters[actor].time.length().0 * 2 < stall.time.length().0;
    !is_leaked && chain.iter().any(has_worked)
}

#[cfg(test)]
mod tests {
    use crate::drawing::{findings, slow_findings};

    #[test]
    fn a_wait_that_never_ends_is_a_hang_from_500_ms() {
        slow_findings("writer  ##DDDDDD").first_is("hang", "at least 600ms");
        slow_findings("waiter  ##LL").first_is("lock", "at least 200ms");
        findings("sleeper #sssssssssssssssssssssssssssssssssssssssssssssssssssssssssss").are_none();
    }

    #[test]
    fn a_full_pipe_hangs_its_writer_only_if_the_reader_stands_still() {
        slow_findings(
            "writer  ##PPPPPPPP  pipe-room reader
             reader  #sssssssss",
        )
        .first_is("hang", "room in a full pipe, which only reader (pid 11) can read");
        slow_findings(
            "writer  ##PPPPPPPP  pipe-room reader
             reader  #s#s#s####",
        )
        .are_none();
    }

    #[test]
    fn a_silent_pipe_hangs_its_reader_only_if_the_writer_was_left_behind() {
        let drawing = "script  ##pppppppp  pipe-data agent
                       agent   #sssssssss";
        slow_findings(drawing).are_none();
        slow_findings(&drawing.replacen("agent", "agent,heir", 1)).first_is("hang", "inherited");
    }
}
