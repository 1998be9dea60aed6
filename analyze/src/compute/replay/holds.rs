//! The dependencies that no wake-up shows, because what was needed was there in time.
//!
//! Each keeps an order that the recording had, so none can form a cycle. One that the program does
//! not need makes a prediction too cautious, and never too bold.

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::doubt::Doubt;
use super::script::{Ending, Need, Pause, Scripts, Stop};
use crate::base::ids::{List, Position, ProcessIx, SignatureIx, ThreadIx};
use crate::model::catalog::Catalog;
use crate::stacks::classify::roles::Role;

/// Wake-ups this close together are one stroke, as at a barrier.
const MAX_STROKE_GAP: Nanos = Nanos(200_000);
const MAX_LOOK_BACK: usize = 64;
const MAX_LOOK_AHEAD: usize = 4096;
const MAX_LOCK_WAITS: usize = 1000;
const DOUBTFUL: Need = Need::Unless(Doubt::NeedlessOrder);

type Holds = List<ThreadIx, Vec<(Nanos, Stop)>>;

/// Leaves the stops in time order.
pub fn add_holds(scripts: &mut Scripts, catalog: &Catalog) {
    let mut holds = Holds::default();
    scripts.doubts.insert(Doubt::NeedlessOrder);
    hold_wakers(scripts, &mut holds);
    holds.values_mut().for_each(|holds| join_strokes(holds));
    hold_critical_sections(scripts, catalog, &mut holds);
    let mut children = List::<ThreadIx, Vec<ThreadIx>>::default();
    for (child, script) in scripts.threads.iter() {
        script.creator.into_iter().for_each(|creator| children.entry(creator).push(child));
    }
    for (creator, children) in children.iter().filter(|(_, children)| !children.is_empty()) {
        let mut forks = Vec::from_iter(children.iter().map(|&it| scripts.threads[it].life.start));
        forks.sort_unstable();
        for &child in children {
            let end = catalog.threads[creator].observed.end;
            hold_creator(scripts, (creator, &forks, end), child, holds.entry(creator));
        }
        doubt_the_order_of_jobs(scripts, catalog, (creator, &forks));
    }
    for thread in (0..scripts.threads.len()).map(ThreadIx::new) {
        let (stops, mut all) =
            (&mut scripts.threads[thread].stops, std::mem::take(holds.entry(thread)));
        all.append(stops);
        all.sort_by_key(|&(at, _)| at);
        *stops = all;
    }
}

/// A thread that wakes another found it waiting. At a barrier, at a full queue or with a pool of
/// workers it would have waited for that.
fn hold_wakers(scripts: &Scripts, holds: &mut Holds) {
    for (thread, script) in scripts.threads.iter() {
        let mut first_retries = FxHashMap::<u32, Nanos>::default();
        for (position, pause) in (0..).zip(&script.pauses) {
            match pause.ending {
                Ending::Retry(last) => drop(first_retries.entry(last).or_insert(pause.start)),
                Ending::Thread(waker) if !scripts.threads[waker].is_parting(pause.ready) => {
                    let (role, arrival) = (scripts.role(pause), first_retries.remove(&position));
                    // The holder of a lock waits for nobody.
                    let is_free = role == Some(Role::Exclusion) || pause.is_shortened[0];
                    let until = if is_free { Nanos::ZERO } else { arrival.unwrap_or(pause.start) };
                    let need = if role == Some(Role::Join) { Need::Certain } else { DOUBTFUL };
                    let hold = Stop::Hold { thread, until, need };
                    holds.entry(waker).push((pause.ready, hold));
                }
                _ => {}
            }
        }
    }
}

/// The first wake-up of a stroke waits for all that it is going to wake.
fn join_strokes(holds: &mut [(Nanos, Stop)]) {
    holds.sort_by_key(|&(at, _)| at);
    let (mut first, mut last) = (Nanos::ZERO, Nanos::ZERO);
    for (at, hold) in holds {
        let was_waiting = matches!(*hold, Stop::Hold { until, .. } if until < first);
        if *at - last > MAX_STROKE_GAP || !was_waiting {
            first = *at;
        }
        last = std::mem::replace(at, first);
    }
}

/// A wait that was seen under a lock, and that never overlapped one of its kind, takes turns.
fn hold_critical_sections(scripts: &Scripts, catalog: &Catalog, holds: &mut Holds) {
    let place = |thread: ThreadIx, pause: &Pause| {
        let traits = scripts.kind(pause).traits.filter(|it| it.role != Role::Exclusion)?;
        (pause.start < pause.ready).then_some((catalog.threads[thread].process, traits.signature))
    };
    let mut sections = FxHashMap::<(ProcessIx, SignatureIx), Vec<_>>::default();
    for script in scripts.threads.values() {
        let locks = script.pauses.iter().filter(|it| scripts.role(it) == Some(Role::Exclusion));
        for lock in locks.take(MAX_LOCK_WAITS) {
            let Ending::Thread(holder) = lock.ending else { continue };
            let pauses = &scripts.threads[holder].pauses;
            let last = pauses[..pauses.partition_point(|it| it.end <= lock.ready)].last();
            let place = last.filter(|it| it.ready > lock.start).and_then(|it| place(holder, it));
            sections.extend(place.map(|place| (place, Vec::new())));
        }
    }
    for (thread, script) in
        scripts.threads.iter().filter(|_| !sections.is_empty()).collect::<Vec<_>>()
    {
        for pause in &script.pauses {
            let turns = place(thread, pause).and_then(|place| sections.get_mut(&place));
            turns.into_iter().for_each(|turns| turns.push((pause.start, pause.ready, thread)));
        }
    }
    for mut turns in sections.into_values() {
        turns.sort_unstable();
        let pairs = || turns.iter().zip(&turns[1..]);
        if pairs().all(|(one, next)| one.1 < next.0) {
            for (&(_, until, thread), next) in pairs().filter(|(one, next)| one.2 != next.2) {
                holds
                    .entry(next.2)
                    .push((next.0, Stop::Hold { thread, until, need: Need::Certain }));
            }
        }
    }
}

/// A join of a child that has ended does not block. It lies before the creator's own end, and
/// probably before the creator moves on: to a fork, past another join, or to a new kind of wait.
fn hold_creator(
    scripts: &Scripts,
    (creator, forks, end): (ThreadIx, &[Nanos], Nanos),
    child: ThreadIx,
    holds: &mut Vec<(Nanos, Stop)>,
) {
    let (pauses, child_life) = (&scripts.threads[creator].pauses, scripts.threads[child].life);
    let exit = child_life.end;
    if exit >= end {
        return;
    }
    let hold = |need| Stop::Hold { thread: child, until: exit, need };
    holds.push((end, hold(Need::Certain)));

    let signature = |pause: &Pause| scripts.kind(pause).traits.map(|it| it.signature);
    let next_fork = forks.get(forks.partition_point(|&fork| fork <= exit)).unwrap_or(&Nanos::MAX);
    let (earlier, later) = pauses.split_at(pauses.partition_point(|it| it.start <= exit));
    let recent =
        earlier.iter().rev().take(MAX_LOOK_BACK).take_while(|it| it.end > child_life.start);
    let known = FxHashSet::from_iter(recent.map(signature));
    let under_way = earlier.last().filter(|it| it.end > exit);
    let mut at = exit + Nanos(1);
    for (count, pause) in under_way.into_iter().chain(later).enumerate() {
        let is_join = scripts.role(pause) == Some(Role::Join)
            || ended_child(scripts, creator, pause).is_some();
        if count == MAX_LOOK_AHEAD {
            return;
        } else if pause.start > *next_fork {
            break;
        } else if pause.start == pause.ready {
            continue;
        } else if !is_join && !known.contains(&signature(pause)) {
            break;
        }
        at = pause.end;
        if is_join {
            break;
        }
    }
    holds.push((at, hold(DOUBTFUL)));
}

fn ended_child(scripts: &Scripts, creator: ThreadIx, pause: &Pause) -> Option<ThreadIx> {
    let Ending::Thread(waker) = pause.ending else { return None };
    let script = &scripts.threads[waker];
    (script.creator == Some(creator) && script.is_parting(pause.ready)).then_some(waker)
}

/// A build tool is woken by the end of any job. If it starts none then, nothing tells which of its
/// later jobs needed that one.
fn doubt_the_order_of_jobs(
    scripts: &mut Scripts,
    catalog: &Catalog,
    (creator, forks): (ThreadIx, &[Nanos]),
) {
    let mut next_wait = Nanos::MAX;
    for position in (0..scripts.threads[creator].pauses.len()).rev() {
        let pause = scripts.threads[creator].pauses[position];
        let is_job =
            |child: ThreadIx| catalog.threads[child].process != catalog.threads[creator].process;
        if ended_child(scripts, creator, &pause).is_some_and(is_job) {
            let next_fork = forks.get(forks.partition_point(|&fork| fork < pause.end));
            scripts.threads[creator].pauses[position].is_doubtful =
                next_fork.is_some_and(|&fork| fork > next_wait);
            next_wait = pause.start;
        }
    }
}
