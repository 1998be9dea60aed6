//! Threads queue for one of a few resources, or for workers that are all blocked.

use super::classes::{Classes, QUEUES};
use crate::base::ids::PoolIx;
use crate::compute::causes::behaviour::Behaviour;
use crate::compute::findings::class::{Class, ClassKey, StallKind};
use crate::compute::findings::finding::{Detail, Finding, Kind, Origin};
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// Two threads that take turns are a pipeline.
const MIN_SHARERS: usize = 3;
const MIN_WAITS: u64 = 5;

pub fn detect(classes: &Classes, (pool, sort): ClassKey, class: &Class) -> Option<Finding> {
    let (StallKind::Blocked(signature), Role::Message) = (sort, class.role) else { return None };
    let (all, behaviour) = (class.all(), classes.seen.behaviours.get(&(pool, signature))?);
    // A scheduler's threads take turns at polling, and lack nothing.
    let is_of_scheduler = |found: &Finding| {
        let traits = found.place.and_then(|link| classes.scanner.context.traits(link.kind));
        traits.is_some_and(|traits| traits.hides_tasks)
    };
    let finding = || {
        let found = classes.finding(Kind::PoolExhausted, all)?;
        (!classes.leads_to_idle(&found) && !is_of_scheduler(&found)).then_some(found)
    };
    if !classes.is_chronic(&QUEUES, all, all.time) {
        return None;
    } else if class.reason != ReasonIx::NETWORK
        && behaviour.shares_resources()
        && classes.sizes[&pool] >= MIN_SHARERS
    {
        return finding();
    }
    let (workers, finding) = (saturated_pool(classes, pool, behaviour)?, finding()?);
    // Workers that keep the CPUs busy would gain nothing by being more.
    matches!(finding.cause()?.origin, Origin::Blocked(..))
        .then_some(Finding { detail: Detail::Saturated(workers), ..finding })
}

/// The pool that it feeds and waits for, if that rarely runs out of work.
fn saturated_pool(classes: &Classes, pool: PoolIx, behaviour: &Behaviour) -> Option<PoolIx> {
    let workers = behaviour
        .main_waker()
        .filter(|&workers| workers != pool && classes.sizes[&workers] >= 2)?;
    let idle_waits =
        classes.fed.get(&(workers, pool))?.saturating_sub(2 * classes.sizes[&workers] as u64);
    (behaviour.woken >= MIN_WAITS && idle_waits * 4 < behaviour.woken).then_some(workers)
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn three_that_hand_one_resource_round_queue_and_those_with_a_feeder_wait_for_work() {
        findings(
            "user-1  #sss#cccccccc#sss#cccccccc#sss#cccccccc#sss#
             user-2  #cccc#ss#ccccccccc#ss#ccccccccc#ss#cccccccc#
             user-3  #cccccccc#sss#cccccccc#sss#cccccccc#sss#####",
        )
        .first_is("pool-exhausted", "3 × user-*");
        findings(
            "feeder  #ss#ss#ss#ss#ss#ss#ss#ss#ss#
             user-1  #ccc#cccccccc#cccccccc#cccc#
             user-2  #cccccc#cccccccc#cccccccc###
             user-3  #ccccccccc#cccccccc#########",
        )
        .are_none();
    }
}
