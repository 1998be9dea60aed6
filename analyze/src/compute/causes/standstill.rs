//! Who waits for whom at one moment: the end of the recording, or that of a process which is killed.

use indexmap::IndexMap;
use offtrace_format::{Nanos, Relation, Sighting, Text};
use rustc_hash::FxBuildHasher;

use super::chain::{Link, link};
use super::dependencies::{Dependency, Party, readings};
use super::segment_causes::SegmentCauses;
use super::timelines::WaitIx;
use crate::base::ids::{RecordingIx, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::slice::Actor;
use crate::stacks::classify::roles::Role;

/// The threads of a process that is killed do not all wake at once.
pub const BEFORE_THE_END: Nanos = Nanos::from_millis(10);
/// Owners are read at different moments, so a shorter cycle may never have been one.
pub const MIN_STUCK: Nanos = Nanos::from_millis(100);

pub const MIN_HANG: Nanos = Nanos::from_millis(500);

/// One thread, recorded or not.
#[derive(Default)]
pub struct Waiter {
    /// `None` unless it is recorded and blocked.
    pub link: Option<Link>,
    /// Its stall, as far as that is known.
    pub time: Interval,
    /// Nothing but a kill or the end of the recording ended it.
    pub never_ends: bool,
    /// The same, or it lasted until another was killed.
    pub is_stuck: bool,
    pub is_idle: bool,
    pub dependency: Option<Dependency>,
    /// The thread that stands for each of its parties.
    pub party_threads: Vec<Actor>,
    /// The one of them that its chain goes on with.
    pub next: Option<Actor>,
    /// Only of one that is not recorded.
    pub sighting: Option<Sighting>,
}

pub struct Standstill {
    pub recording: RecordingIx,
    pub moment: Nanos,
    /// All threads that live, and those outside the recording that they depend on.
    pub waiters: IndexMap<Actor, Waiter, FxBuildHasher>,
}

impl Standstill {
    /// With `is_kill`, a process was killed at that moment.
    pub fn at(causes: &SegmentCauses, moment: Nanos, is_kill: bool) -> Self {
        let (timelines, dependencies) = (&causes.timelines, causes.dependencies());
        let instant = (moment - BEFORE_THE_END).max(timelines.bounds().start + Nanos(1));
        let lives = |&thread: &ThreadIx| {
            timelines.context.catalog.threads[thread].observed.contains(instant - Nanos(1))
        };
        let mut threads = Vec::from_iter(dependencies.threads().filter(lives));
        threads.sort_unstable();
        let waiter = |thread| {
            let waiter = timelines
                .stall_at(thread, instant)
                .map(|at| blocked(causes, at, instant))
                .unwrap_or_default();
            let is_stuck = waiter.never_ends || is_kill && waiter.time.end >= moment;
            (Actor::Thread(thread), Waiter { is_stuck, ..waiter })
        };
        let mut waiters: IndexMap<_, _, _> = threads.into_iter().map(waiter).collect();
        let mut done = 0;
        while let Some((&actor, waiter)) = waiters.get_index_mut(done) {
            done += 1;
            let Some(dependency) = &waiter.dependency else { continue };
            waiter.party_threads = dependency
                .parties
                .iter()
                .map(|party| dependencies.thread_of(timelines, party, instant))
                .collect();
            waiter.next = dependencies.next(timelines, actor, dependency, instant);
            for outsider in waiter
                .party_threads
                .clone()
                .into_iter()
                .filter(|actor| matches!(actor, Actor::Outsider(_)))
            {
                waiters.entry(outsider).or_insert_with(|| sighted(causes, outsider, instant));
            }
        }
        Self { recording: timelines.segment.recording, moment, waiters }
    }

    /// The threads from this one on, each waiting for the next, up to the last or into a cycle.
    pub fn chain(&self, first: Actor) -> Vec<Actor> {
        let mut chain = indexmap::IndexSet::<Actor, FxBuildHasher>::default();
        let mut next = Some(first);
        while let Some(actor) =
            next.filter(|&actor| self.waiters.contains_key(&actor) && chain.insert(actor))
        {
            next = self.waiters[&actor].next;
        }
        chain.into_iter().collect()
    }
}

fn blocked(causes: &SegmentCauses, at: WaitIx, instant: Nanos) -> Waiter {
    let timelines = &causes.timelines;
    let holder =
        causes.tenure(at, instant).filter(|tenure| tenure.is_seen).and_then(|tenure| tenure.holder);
    let by_tenure = || {
        let parties = vec![Party::of(timelines.context.catalog, holder?, false)];
        let (relation, object) = (Relation::MUTEX, Text::default());
        Some(Dependency {
            relation,
            object,
            parties,
            is_exclusive: true,
            is_complete: true,
            is_inferred: false,
        })
    };
    let mut dependency =
        causes.dependency(at, instant).filter(|found| !found.is_inferred || holder.is_none());
    // The owner of a lock in memory is read more often for its tenures.
    if let Some((found, holder)) = dependency.as_mut().zip(holder)
        && let [party] = &mut found.parties[..]
        && !party.is_process
        && party.actor != holder
    {
        *party = Party::of(timelines.context.catalog, holder, false);
    }
    Waiter {
        link: Some(link(causes, at)),
        time: timelines.stall(at).within(timelines.segment.window),
        never_ends: causes.never_ends(timelines.last_retry(at)),
        is_idle: timelines.traits(at).is_some_and(|traits| traits.role == Role::Idle),
        dependency: dependency.or_else(by_tenure),
        ..Waiter::default()
    }
}

/// Only two readings show that a thread outside the recording stands still.
fn sighted(causes: &SegmentCauses, outsider: Actor, instant: Nanos) -> Waiter {
    let all = readings(&causes.timelines, outsider);
    let Some(clue) = all[..all.partition_point(|clue| clue.time <= instant)].last() else {
        return Waiter::default();
    };
    let (reading, catalog) = (&clue.reading, causes.timelines.context.catalog);
    let start = reading.sighting.as_ref().map_or(instant, |sighting| sighting.asleep_since);
    Waiter {
        time: Interval { start, end: instant + BEFORE_THE_END },
        is_stuck: reading.since - start >= MIN_STUCK,
        dependency: (reading.relation != Relation::NONE)
            .then(|| Dependency::read(catalog, clue, instant)),
        sighting: reading.sighting.clone(),
        ..Waiter::default()
    }
}
