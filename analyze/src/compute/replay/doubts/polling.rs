//! Finds loops of sleeps that may only wait for a flag, which another thread sets without a wake-up.
//!
//! Such a loop ends within one round of that thread getting somewhere. Under this doubt it takes no
//! time of its own, and waits for that thread.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::SignatureIx;
use crate::base::interval::Interval;
use crate::compute::replay::doubt::Doubt;
use crate::compute::replay::script::{Ending, Gate, Need, Pause, Script, Scripts, Speedup, Stop};

const MIN_ROUNDS: usize = 5;
/// Workers that share jobs also end within one job of each other. Only shorter rounds are polls.
const MAX_ROUND_OF_WORKER: Nanos = Nanos::from_millis(12);

struct Loop {
    time: Interval,
    /// The flag was not set at its start, and was at its end.
    last_round: Interval,
}

pub fn mark(scripts: &mut Scripts) {
    let mut milestones = Vec::new();
    for (thread, script) in scripts.threads.iter() {
        milestones.extend(milestones_of(script).into_iter().map(|it| (it, thread)));
    }
    milestones.sort_unstable_by_key(|(milestone, thread)| (milestone.at, *thread));
    let mut found = Vec::new();
    for (thread, script) in scripts.threads.iter().filter(|(_, script)| !script.has_spans) {
        for Loop { time, last_round } in loops(scripts, script) {
            if !script.speedups.is_empty() && last_round.length() > MAX_ROUND_OF_WORKER {
                continue;
            }
            let before = &milestones[..milestones.partition_point(|it| it.0.at < last_round.end)];
            let mut within = before.iter().rev().take_while(|it| it.0.at > last_round.start);
            // A thread that gets somewhere in every round says nothing about the last.
            let teller = within
                .find(|(it, other)| *other != thread && it.quiet.0 > 2 * last_round.length().0);
            found.extend(
                teller.map(|&(it, other)| (thread, time, Gate { thread: other, at: it.at })),
            );
        }
    }
    for (thread, time, gate) in found {
        let (script, doubt) = (&mut scripts.threads[thread], Doubt::Polling);
        script.add_speedup(Speedup { time, factor: 0.0, doubt });
        let hold = Stop::Hold { thread: gate.thread, until: gate.at, need: Need::If(doubt) };
        script.stops.push((time.end, hold));
        scripts.doubts.insert(doubt);
    }
}

/// A moment at which a thread may have set a flag.
#[derive(Clone, Copy)]
struct Milestone {
    at: Nanos,
    /// The time to the nearest other one of its thread.
    quiet: Nanos,
}

/// The end of each shortened wait, the end of the thread's own work, and its exit.
fn milestones_of(script: &Script) -> Vec<Milestone> {
    let shortened = script.pauses.iter().filter(|pause| pause.is_shortened[0]);
    let ends = Vec::from_iter(shortened.map(|pause| pause.ready));
    let milestone = |(position, &at): (usize, &Nanos)| {
        let before = ends[..position].last().map_or(Nanos::MAX, |&before| at - before);
        let after = ends.get(position + 1).map_or(Nanos::MAX, |&after| after - at);
        Milestone { at, quiet: before.min(after) }
    };
    let is_own = |it: &Pause| it.start < it.ready && !matches!(it.ending, Ending::Thread(_));
    let last_own = script.pauses.iter().rposition(is_own).filter(|_| !ends.is_empty());
    let next_wait = last_own.and_then(|last| {
        script.pauses[last + 1..].iter().find(|it| it.start < it.ready).map(|it| it.start)
    });
    let last = next_wait.into_iter().chain([script.life.end]);
    let last = last.map(|at| Milestone { at, quiet: Nanos::MAX });
    ends.iter().enumerate().map(milestone).chain(last).collect()
}

/// The longest stretches in which the thread blocks only in timeouts that it repeats.
fn loops(scripts: &Scripts, script: &Script) -> Vec<Loop> {
    let place = |pause: &Pause| {
        scripts
            .signature(pause)
            .filter(|_| pause.ending == Ending::Timeout && !pause.is_shortened[0])
    };
    let mut counts = FxHashMap::<SignatureIx, usize>::default();
    script.pauses.iter().filter_map(place).for_each(|it| *counts.entry(it).or_default() += 1);
    if counts.values().all(|&count| count < MIN_ROUNDS) {
        return Vec::new();
    }
    let blocked = Vec::from_iter(script.pauses.iter().filter(|pause| pause.start < pause.ready));
    let stretches = blocked.split(|pause| place(pause).is_none_or(|it| counts[&it] < MIN_ROUNDS));
    let to_loop = |stretch: &[&Pause]| {
        let (last, earlier) = stretch.split_last().filter(|_| stretch.len() >= MIN_ROUNDS)?;
        let before = earlier.iter().rfind(|pause| place(pause) == place(last))?;
        Some(Loop {
            time: Interval { start: stretch[0].start, end: last.end },
            last_round: Interval { start: before.end, end: last.end },
        })
    };
    stretches.filter_map(to_loop).collect()
}
