//! Finds where the goroutines or async tasks that serve slow requests wait.
//!
//! Samples do not say which request a task serves. So a place counts if its tasks are in a handler or
//! queue for something, wait about as long as the requests take, and add up to much of their time.

use std::collections::{BTreeMap, BTreeSet};

use offtrace_format::Nanos;
use offtrace_reasons::{TaskWait, is_request_handler, reads_a_stream};

use crate::base::ids::StackIx;
use crate::base::words::share;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::{places, task_words};
use crate::compute::requests::request::TimePart;
use crate::compute::requests::services::RequestSums;
use crate::compute::requests::slow::SlowRequests;
use crate::compute::tables::tasks::{TaskPlace, TaskProfile, TaskSums};

const MIN_SAMPLES: u64 = 5;

pub struct HandlerWait {
    pub wait: TaskWait,
    pub stack: StackIx,
    /// What they queue for, if another task has that.
    pub thing: Option<&'static str>,
    pub noun: &'static str,
    pub sums: TaskSums,
    /// Of the requests' time.
    pub share: f64,
}

/// The largest first.
pub fn waits(
    analysis: &Analysis,
    tasks: &TaskProfile,
    all: &RequestSums,
    slow: &SlowRequests,
) -> Vec<HandlerWait> {
    let processes = BTreeSet::from_iter(
        slow.threads.keys().map(|&thread| analysis.catalog.threads[thread].process),
    );
    let is_sampled = |place: &TaskPlace| {
        processes.contains(&place.process) && tasks.processes[&place.process].samples >= MIN_SAMPLES
    };
    let own = Vec::from_iter(tasks.ranked().into_iter().filter(|(place, _)| is_sampled(place)));
    let text = |place: &TaskPlace| analysis.classifier.user_text(place.stack);
    let root = |place: &TaskPlace| {
        analysis.stacks.functions_of(place.stack).next().map(|function| function.name.clone())
    };
    // Without a framework, a task that serves a connection is known by waiting for its next request.
    let awaits_request = |place: &TaskPlace, sums: &TaskSums| {
        sums.sockets.iter().any(|&socket| analysis.catalog.sockets.get(socket).is_server)
            || reads_a_stream(&text(place)) && analysis.stacks.get(place.stack).user.len() <= 4
    };
    let serving_roots = Vec::from_iter(
        own.iter()
            .filter(|(place, sums)| awaits_request(place, sums))
            .map(|(place, _)| root(place)),
    );
    let longest = slow.longest.map_or(Nanos::ZERO, |(_, time)| time.length());
    let outside_threads =
        slow.parts.share_of(|part| !matches!(part, TimePart::OnCpu | TimePart::Queued));
    let mut found = BTreeMap::<_, HandlerWait>::new();
    for (place, sums) in own {
        let (wait, sampling) = (place.wait(analysis), &tasks.processes[&place.process]);
        let (thing, pause) =
            (task_words::held_thing(analysis, wait, place.stack), sampling.mean_pause());
        let serves = !awaits_request(&place, sums)
            && (is_request_handler(&text(&place)) || serving_roots.contains(&root(&place)));
        // Where the slow ones are few, the short waits of all the others must not stand in for them.
        let fits =
            share(slow.time, all.sum.time) >= 0.6 || (sums.longest + pause).0 * 3 >= slow.median.0;
        if fits && (serves || thing.is_some() && sums.longest <= longest + pause + pause) {
            let new = || HandlerWait {
                wait,
                stack: place.stack,
                thing,
                noun: sampling.noun(),
                sums: TaskSums::default(),
                share: 0.0,
            };
            let known =
                found.entry((wait, places::task_place(analysis, place.stack))).or_insert_with(new);
            known.sums.add(sums);
            known.share = share(known.sums.waited, slow.time).min(outside_threads);
        }
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by(|one, other| other.share.total_cmp(&one.share));
    found
}
