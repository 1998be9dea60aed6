//! Follows the critical path of a replay back in time.

use offtrace_format::Nanos;

use super::player::{Cause, Outcome, Rules};
use super::script::{Gate, Scripts, Stop};
use crate::base::ids::{List, ThreadIx};
use crate::compute::common::pools::Pools;
use crate::compute::path::shares::Shares;
use crate::compute::path::step::Part;
use crate::stacks::classify::roles::Role;

/// So many changes of thread without a step back in time are a cycle.
const MAX_HOPS: usize = 1 << 16;

pub struct Tracer<'a> {
    pub scripts: &'a Scripts,
    pub outcome: &'a Outcome,
    pub rules: Rules,
    pub pools: &'a Pools,
    pub shares: Shares,
    /// What of the paths goes to waiting for a deadline, or for work from outside.
    pub paced: Nanos,
    /// For each thread: how many of its pauses, and of its stops, lay before the last visit.
    pub cursors: List<ThreadIx, [usize; 2]>,
}

/// A partition point, which is quick to find if it lies shortly before the last one.
#[inline]
fn count_before<T>(items: &[T], cursor: &mut usize, is_before: impl Fn(&T) -> bool) -> usize {
    let end = if items.get(*cursor).is_some_and(&is_before) { items.len() } else { *cursor };
    let mut reach = 1;
    while reach < end && !is_before(&items[end - reach]) {
        reach *= 2;
    }
    let start = end.saturating_sub(reach);
    *cursor = start + items[start..end].partition_point(is_before);
    *cursor
}

impl Tracer<'_> {
    /// Adds the path of this length that ends at `point`, with a weight.
    pub fn follow(&mut self, mut point: Gate, length: Nanos, weight: f64) {
        let (mut left, mut hops) = (length, 0);
        while left > Nanos::ZERO && hops < MAX_HOPS {
            let (pool, before) = (self.pools.of(point.thread), left);
            let (scripts, mut paced) = (self.scripts, Nanos::ZERO);
            let mut add = |part, time: Nanos, is_paced: bool| {
                let time = time.min(left);
                (left, paced) = (left - time, paced + if is_paced { time } else { Nanos::ZERO });
                if time > Nanos::ZERO {
                    self.shares.add(pool, part, time.0 as f64 * weight);
                }
            };
            let next = step_back(
                (scripts, self.outcome, self.rules),
                point,
                self.cursors.entry(point.thread),
                &mut add,
            );
            self.paced += paced;
            hops = if left < before { 0 } else { hops + 1 };
            let Some(next) = next else { break };
            point = next;
        }
    }
}

/// Goes back past the last pause or hold. Returns where the path goes on.
fn step_back(
    (scripts, outcome, rules): (&Scripts, &Outcome, Rules),
    Gate { thread, at }: Gate,
    [pauses, stops]: &mut [usize; 2],
    add: &mut impl FnMut(Part, Nanos, bool),
) -> Option<Gate> {
    let (script, log) = (&scripts.threads[thread], &outcome.logs[thread]);
    let left = |time: Nanos| {
        script.step_remainder.map_or(time, |share| Nanos((time.0 as f64 * share) as u64))
    };
    let mut add = |part, time, is_paced| add(part, left(time), is_paced);
    let last = count_before(&script.pauses, pauses, |pause| pause.ready <= at && pause.start < at)
        .checked_sub(1);
    let since = last.map_or(script.life.start, |last| script.pauses[last].end);
    let stops = 0..count_before(&script.stops, stops, |stop| stop.0 <= at);
    let mut in_this_run = stops.rev().take_while(|&stop| script.stops[stop].0 >= since);
    if let Some(held) = in_this_run.find(|&stop| log.stops[stop] == Cause::Gate)
        && let (since, Stop::Hold { thread, until, .. }) = script.stops[held]
    {
        add(Part::OnCpu, at - since, false);
        return Some(Gate { thread, at: until });
    }
    let Some(last) = last else {
        add(Part::OnCpu, at - since, false);
        return script.creator.map(|thread| Gate { thread, at: since });
    };
    let (pause, cause) = (&script.pauses[last], log.pauses[last]);
    let own = Gate { thread, at: pause.start };
    if cause == Cause::Skipped {
        return Some(own);
    }
    let (kind, [blocked, runnable]) = (scripts.kind(pause), rules.lengths(pause));
    let part = |part: fn(_, _) -> Part| kind.wait.map_or(Part::Unknown, |wait| part(wait, None));
    add(Part::OnCpu, at - since, false);
    add(part(Part::Runnable), runnable - (since - at), false);
    match cause {
        Cause::Gate => return script.gate(pause),
        Cause::Clock => add(part(Part::Blocked), Nanos::MAX, true),
        Cause::Length => {
            add(part(Part::Blocked), blocked, kind.traits.is_some_and(|it| it.role == Role::Idle));
        }
        Cause::Nothing | Cause::Skipped => {}
    }
    Some(own)
}
