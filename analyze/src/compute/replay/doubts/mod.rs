//! Finds the doubts that a trace raises.
//!
//! Each detector marks in the scripts how the program would behave if its doubt were true. The
//! scripts are then played once more for each doubt, and the outcomes give the prediction's range.

mod job_lists;
mod pacing;
mod polling;
mod unseen_locks;

use super::script::Scripts;
use crate::compute::common::pools::Pools;
use crate::model::catalog::Catalog;

/// `remainder` is what is left of a shortened wait, from 0 to 1. Leaves the stops in time order.
pub fn mark_doubts(
    scripts: &mut Scripts,
    catalog: &Catalog,
    pools: &Pools,
    remainder: f64,
    cpus: u64,
) {
    pacing::mark(scripts);
    unseen_locks::mark(scripts, remainder);
    job_lists::mark(scripts, catalog, pools, remainder, cpus);
    polling::mark(scripts);
    for script in scripts.threads.values_mut() {
        script.stops.sort_by_key(|&(at, _)| at);
    }
}
