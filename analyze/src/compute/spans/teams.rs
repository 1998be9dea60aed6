//! Tells apart the threads of one name that do different jobs, such as a listener and its workers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use offtrace_format::Nanos;

use super::idle::IdlePlaces;
use crate::base::error::Error;
use crate::base::ids::{PoolIx, SignatureIx, ThreadIx};
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;

type PoolSite = (PoolIx, SignatureIx);

/// The name of the group of each idle place. Places that no thread has in common are of different
/// groups, and the busiest of those keeps the pool's name.
pub fn group_names(
    analysis: &Analysis,
    (context, pools): (&Context, &Pools),
    places: &IdlePlaces,
) -> Result<BTreeMap<PoolSite, String>, Error> {
    let mut leaders = BTreeMap::from_iter(places.keys().map(|&place| (place, place)));
    let mut threads = BTreeMap::<ThreadIx, (PoolSite, Nanos)>::new();
    analysis.model.each_total(|(thread, kind, sums)| {
        let place = context.traits(kind).map(|traits| (pools.of(thread), traits.signature));
        let Some(place) = place.filter(|place| places.contains_key(place)) else { return };
        let (first, idle) = threads.entry(thread).or_insert((place, Nanos::ZERO));
        *idle += sums.blocked.time;
        let [one, other] = [leaders[first], leaders[&place]];
        if one != other {
            leaders.values_mut().filter(|it| **it == other).for_each(|it| *it = one);
        }
    })?;
    let mut busy = BTreeMap::<PoolSite, Nanos>::new();
    for (thread, (place, idle)) in threads {
        let observed = analysis.catalog.threads[thread].observed.length();
        *busy.entry(leaders[&place]).or_default() += observed - idle;
    }
    let mut busiest = BTreeMap::new();
    for (&leader, &time) in &busy {
        let best = busiest.entry(leader.0).or_insert((time, Reverse(leader)));
        *best = (time, Reverse(leader)).max(*best);
    }
    let name = |leader @ (pool, _): PoolSite| {
        let is_main = busiest.get(&pool).is_none_or(|&(_, Reverse(main))| main == leader);
        let frames = places[&leader].stack.map(|stack| analysis.classifier.key_frames(stack));
        match frames.filter(|_| !is_main) {
            Some(frames) => format!("{} ({})", pools.unique_name(pool), frames.join(" ")),
            None => pools.unique_name(pool),
        }
    };
    Ok(leaders.iter().map(|(&place, &leader)| (place, name(leader))).collect())
}
