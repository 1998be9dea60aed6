//! Threads wait for a lock, the GIL, a collection, a disk or memory. No program chooses those waits.

use offtrace_format::Nanos;

use super::classes::{Classes, ForcedTime, MACHINE, Threshold};
use crate::base::words::share;
use crate::compute::findings::class::{Class, ClassKey, StallKind};
use crate::compute::findings::finding::{Finding, Kind};
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

const LOCKS: Threshold =
    Threshold { one_stall: Nanos::from_millis(50), in_all: Nanos::from_millis(50), share: 0.05 };
const PAUSES: Threshold =
    Threshold { one_stall: Nanos::from_millis(20), in_all: Nanos::from_millis(50), share: 0.02 };
/// One trouble can be spread over many places. Those with this share then speak for it.
const MAIN_PLACE_SHARE: f64 = 0.25;

pub fn detect(classes: &Classes, (pool, sort): ClassKey, class: &Class) -> Option<Finding> {
    if !matches!((sort, class.role), (StallKind::Blocked(_), Role::Exclusion | Role::Forced)) {
        return None;
    }
    let (kind, threshold) = match class.reason {
        ReasonIx::GIL => (Kind::Gil, LOCKS),
        ReasonIx::GC => (Kind::Gc, PAUSES),
        ReasonIx::DISK => (Kind::Disk, MACHINE),
        ReasonIx::MEMORY | ReasonIx::PAGE_FAULT => (Kind::Memory, MACHINE),
        ReasonIx::OTHER => (Kind::Stall, MACHINE),
        _ if class.role == Role::Exclusion => (Kind::Lock, LOCKS),
        _ => (Kind::Stall, LOCKS),
    };
    let (own, ForcedTime { sum, largest_class }) =
        (class.all().time, classes.forced[&(pool, class.reason)]);
    let time = if own == largest_class || share(own, sum) >= MAIN_PLACE_SHARE { sum } else { own };
    classes.finding(kind, classes.above(&threshold, class, time)?)
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn a_lock_counts_from_50_ms_and_leads_to_what_its_holder_does() {
        findings(
            "waiter  ##LLLLLL##ssssssss
             holder  ##sssss###ssssssss",
        )
        .first_is("lock", "Its holder holder (tid 11) was asleep");
        findings(
            "waiter  ##LLLL####ssssssss
             holder  ##sss#####ssssssss",
        )
        .are_none();
    }

    #[test]
    fn a_disk_gets_more_patience_and_a_collection_less() {
        findings("writer  ##DDDDDDDDDDD##").first_is("disk", "110ms");
        findings("writer  ##DDDDDDDD#####").are_none();
        findings("mutator ####CCC########").first_is("gc", "30.0ms");
    }

    #[test]
    fn many_short_waits_add_up() {
        findings("writer  #DDD#DDD#DDD#DDD#").first_is("disk", "4 times");
    }
}
