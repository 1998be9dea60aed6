//! Who could end a wait, by the state of things: a child, a pipe's other end, a lock's holder.
//!
//! A wait that ends has a waker, which says more. This is for those that do not.

use offtrace_format::{Nanos, Pid, Relation, Text};
use rustc_hash::FxHashMap;

use super::timelines::{Timelines, WaitIx};
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::ingest::clues::BlockerClue;
use crate::ingest::slice::Actor;
use crate::model::catalog::{Catalog, Process};
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

#[derive(Clone, Debug)]
pub struct Dependency {
    pub relation: Relation,
    /// It may be empty.
    pub object: Text,
    pub parties: Vec<Party>,
    /// Nothing but its parties can end the wait.
    pub is_exclusive: bool,
    /// It has no other parties.
    pub is_complete: bool,
    /// No reading tells it.
    pub is_inferred: bool,
}

#[derive(Clone, Debug)]
pub struct Party {
    /// For a process, its leader.
    pub actor: Actor,
    pub pid: Pid,
    pub is_process: bool,
    /// It has inherited the descriptor from a process that has ended.
    pub is_heir: bool,
    /// A lock names it as its owner, but it is no thread that could release that.
    pub is_gone: bool,
    pub title: Text,
}

impl Party {
    pub fn of(catalog: &Catalog, actor: Actor, is_process: bool) -> Self {
        let pid = match actor {
            Actor::Thread(thread) => catalog.process_of(thread).pid,
            _ => Pid(catalog.tid_of(actor).unwrap_or_default().0),
        };
        Self { actor, pid, is_process, is_heir: false, is_gone: false, title: Text::default() }
    }
}

impl Dependency {
    fn inferred(relation: Relation, parties: Vec<Party>) -> Option<Self> {
        let (object, is_exclusive, is_complete, is_inferred) = (Text::default(), false, true, true);
        (!parties.is_empty()).then_some(Self {
            relation,
            object,
            parties,
            is_exclusive,
            is_complete,
            is_inferred,
        })
    }

    /// It is a pipe or a socket pair that only processes which were left behind keep open.
    pub fn is_leaked(&self) -> bool {
        matches!(self.relation, Relation::PIPE_DATA | Relation::SOCKET_DATA)
            && self.is_complete
            && self.parties.iter().all(|party| party.is_heir)
    }

    /// Those that had ended by `time` have passed their descriptors on, or closed them.
    pub fn read(catalog: &Catalog, clue: &BlockerClue, time: Nanos) -> Self {
        let reading = &*clue.reading;
        let party = |(party, &actor): (&offtrace_format::Party, &Actor)| {
            let offtrace_format::Party { pid, is_process, is_heir, is_gone, .. } = *party;
            Party { actor, pid, is_process, is_heir, is_gone, title: party.title.clone() }
        };
        let mut parties = Vec::from_iter(reading.parties.iter().zip(&clue.actors).map(party));
        for party in &mut parties {
            let Actor::Thread(thread) = party.actor else { continue };
            let end = if party.is_process {
                catalog.process_of(thread).life.end
            } else {
                catalog.threads[thread].observed.end
            };
            party.is_gone |= end < time;
        }
        let count = parties.len();
        parties.retain(|party| !party.is_gone || !party.is_process);
        Self {
            relation: reading.relation,
            object: reading.object.clone(),
            is_exclusive: reading.is_exclusive,
            is_complete: reading.is_complete
                && (parties.len() == count || reading.relation == Relation::CHILD),
            is_inferred: false,
            parties,
        }
    }
}

/// The threads and processes that live during one segment.
pub struct Dependencies {
    threads: FxHashMap<ProcessIx, Vec<ThreadIx>>,
    children: FxHashMap<Pid, Vec<ProcessIx>>,
}

/// All of one thread, in time order.
pub fn readings<'a>(timelines: &Timelines<'a>, waiter: Actor) -> &'a [BlockerClue] {
    let all = &timelines.segment.clues.blockers;
    let later = &all[all.partition_point(|clue| clue.waiter < waiter)..];
    &later[..later.partition_point(|clue| clue.waiter == waiter)]
}

/// The last one in the wait's stall up to `time`, or else the first after that.
fn reading<'a>(timelines: &Timelines<'a>, at: WaitIx, time: Nanos) -> Option<&'a BlockerClue> {
    let (all, stall) =
        (readings(timelines, Actor::Thread(timelines.wait(at).thread)), timelines.stall(at));
    let later = &all[all.partition_point(|clue| clue.time < stall.start)..];
    let during = &later[..later.partition_point(|clue| clue.time <= stall.end)];
    during[..during.partition_point(|clue| clue.time <= time)].last().or(during.first())
}

/// A database's lock table has named the same sessions before and after this time, or since the wait began.
pub fn is_between_equal_readings(timelines: &Timelines, at: WaitIx, time: Nanos) -> bool {
    let Some(before) = reading(timelines, at, time)
        .filter(|clue| clue.reading.relation == Relation::DATABASE_LOCK)
    else {
        return false;
    };
    let all = readings(timelines, before.waiter);
    let after = all.get(all.partition_point(|clue| clue.time < time));
    after
        .is_some_and(|after| after.time <= timelines.stall(at).end && after.actors == before.actors)
}

fn has_reading(timelines: &Timelines, thread: ThreadIx, time: Nanos) -> bool {
    timelines.stall_at(thread, time).is_some_and(|at| reading(timelines, at, time).is_some())
}

impl Dependencies {
    pub fn new(timelines: &Timelines) -> Self {
        let (catalog, segment) = (timelines.context.catalog, timelines.segment);
        let (mut threads, mut children) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for (at, thread) in catalog.threads.iter() {
            let Process { recording, parent_pid, .. } = catalog.processes[thread.process];
            if recording == segment.recording && !thread.observed.within(segment.time).is_empty() {
                let own = threads.entry(thread.process).or_default();
                if let Some(parent) = parent_pid.filter(|_| own.is_empty()) {
                    children.entry(parent).or_default().push(thread.process);
                }
                own.push(at);
            }
        }
        Self { threads, children }
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadIx> {
        self.threads.values().flatten().copied()
    }

    /// Those that live at `time`.
    pub fn threads_of(
        &self,
        catalog: &Catalog,
        process: ProcessIx,
        time: Nanos,
    ) -> impl Iterator<Item = ThreadIx> {
        let all = self.threads.get(&process).into_iter().flatten().copied();
        all.filter(move |&thread| catalog.threads[thread].observed.contains(time - Nanos(1)))
    }

    pub fn of(&self, timelines: &Timelines, at: WaitIx, time: Nanos) -> Option<Dependency> {
        let (catalog, thread) = (timelines.context.catalog, timelines.wait(at).thread);
        if let Some(clue) = reading(timelines, at, time) {
            // Where a lock or a sleep is built on a poll, the descriptors of that are beside the point.
            let is_by_poll = timelines
                .traits(at)
                .is_some_and(|traits| matches!(traits.reason, ReasonIx::LOCK | ReasonIx::SLEEP));
            let is_of_descriptor =
                matches!(clue.reading.relation, Relation::PIPE_DATA | Relation::SOCKET_DATA);
            return (!is_by_poll || !is_of_descriptor)
                .then(|| Dependency::read(catalog, clue, time));
        }
        let (traits, process) = (timelines.traits(at)?, catalog.process_of(thread));
        if traits.reason == ReasonIx::CHILD {
            let children = self
                .children
                .get(&process.pid)
                .into_iter()
                .flatten()
                .map(|&child| &catalog.processes[child]);
            let living = children.filter(|child| child.life.contains(time - Nanos(1)));
            let parties = living.map(|child| Party::of(catalog, Actor::Thread(child.leader), true));
            return Dependency::inferred(Relation::CHILD, parties.collect());
        } else if traits.reason != ReasonIx::CONDITION || process.leader != thread {
            return None;
        }
        // A runtime's main thread often leaves the waiting for a child or a pipe to another thread.
        let others = || {
            self.threads_of(catalog, catalog.threads[thread].process, time)
                .filter(|&other| other != thread)
        };
        let is_idle = |other| {
            timelines
                .stall_at(other, time)
                .and_then(|at| timelines.traits(at))
                .is_some_and(|of| of.role == Role::Idle)
        };
        let only = |mut threads: Vec<ThreadIx>| threads.pop().filter(|_| threads.is_empty());
        let busy = || others().filter(|&other| !is_idle(other));
        let helper = only(busy().filter(|&other| has_reading(timelines, other, time)).collect());
        let helper = helper.or_else(|| only(busy().collect()))?;
        Dependency::inferred(Relation::JOIN, vec![Party::of(catalog, Actor::Thread(helper), false)])
    }

    /// The thread that stands for a party. In a process, that is one which waits for somebody else.
    pub fn thread_of(&self, timelines: &Timelines, party: &Party, time: Nanos) -> Actor {
        let (catalog, Actor::Thread(leader)) = (timelines.context.catalog, party.actor) else {
            return party.actor;
        };
        let threads = || {
            self.threads_of(catalog, catalog.threads[leader].process, time)
                .filter(|_| party.is_process)
        };
        let is_waiting = |&thread: &ThreadIx| has_reading(timelines, thread, time);
        let chosen = threads().max_by_key(|thread| (is_waiting(thread), *thread == leader));
        Actor::Thread(chosen.unwrap_or(leader))
    }

    /// The one party that a chain goes on with. A shell's foreground job is its youngest child.
    pub fn next(
        &self,
        timelines: &Timelines,
        waiter: Actor,
        dependency: &Dependency,
        time: Nanos,
    ) -> Option<Actor> {
        let catalog = timelines.context.catalog;
        let process = |actor| {
            if let Actor::Thread(thread) = actor {
                Some(catalog.threads[thread].process)
            } else {
                None
            }
        };
        let is_own = |party: &Party| {
            party.is_process
                && (party.actor == waiter
                    || process(party.actor).is_some_and(|own| process(waiter) == Some(own)))
        };
        let rank = |party: &Party| match self.thread_of(timelines, party, time) {
            actor @ Actor::Thread(thread) => (
                has_reading(timelines, thread, time),
                catalog.process_of(thread).life.start,
                party.pid,
                actor,
            ),
            actor => (false, Nanos::ZERO, party.pid, actor),
        };
        let others = dependency.parties.iter().filter(|party| !party.is_gone && !is_own(party));
        let is_alone =
            || process(waiter).is_none_or(|own| self.threads_of(catalog, own, time).count() == 1);
        others
            .map(rank)
            .max()
            .map(|(.., actor)| actor)
            .or_else(|| (dependency.parties.iter().any(is_own) && is_alone()).then_some(waiter))
    }
}
