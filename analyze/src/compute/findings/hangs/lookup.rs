//! Finds the standstill that a stall belongs to.

use crate::compute::causes::standstill::Standstill;
use crate::compute::findings::finding::Stall;
use crate::ingest::slice::Actor;
use crate::model::catalog::Catalog;

/// The one in which this stall was under way and never ended.
pub fn standstill_of<'a>(
    catalog: &Catalog,
    all: &'a [Standstill],
    stall: Stall,
) -> Option<&'a Standstill> {
    let is_it = |standstill: &&Standstill| {
        standstill.recording == catalog.process_of(stall.thread).recording
            && standstill
                .waiters
                .get(&Actor::Thread(stall.thread))
                .is_some_and(|waiter| waiter.is_stuck && !waiter.time.within(stall.time).is_empty())
    };
    all.iter().filter(is_it).min_by_key(|standstill| standstill.moment)
}
