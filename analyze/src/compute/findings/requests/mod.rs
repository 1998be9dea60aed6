//! Why a service's requests are slow. Each detector is one file, with its rule, its words and its advice.

mod blocked;
mod busy_workers;
mod call_limit;
mod child_process;
mod cpu_bound;
mod full_pool;
mod handlers;
mod idle_holder;
mod many_calls;
pub mod merge;
mod pool_wait;
mod replication;
mod slow_call;
pub mod slow_service;
mod task_wait;
mod unread;

use super::finding::Finding;
use slow_service::SlowService;

/// The first that applies explains the service.
const DETECTORS: [fn(&SlowService) -> Option<Finding>; 14] = [
    many_calls::detect,
    task_wait::behind_a_holder,
    full_pool::detect,
    call_limit::detect,
    slow_call::detect,
    replication::detect,
    pool_wait::detect,
    idle_holder::detect,
    busy_workers::detect,
    blocked::detect,
    child_process::detect,
    cpu_bound::detect,
    unread::detect,
    task_wait::elsewhere,
];

pub fn detect(service: &SlowService) -> Option<Finding> {
    let detectors = if service.is_slow { &DETECTORS[..] } else { &DETECTORS[..1] };
    detectors.iter().find_map(|detect| detect(service))
}
