//! Who held each contended lock, and when.
//!
//! While a thread waits, each release of the lock wakes somebody. So the wake-ups cut time into
//! tenures, and each is its waker's, unless the lock itself named an owner in it.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::silent_releases::SilentReleases;
use super::timelines::{Doing, Timelines, WaitIx};
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::compute::common::objects::is_shared;
use crate::ingest::clues::{Owner, during};
use crate::ingest::slice::{Actor, Object, Wait};
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// A thread that is killed is gone this soon after its wake-up.
const MAX_DYING: Nanos = Nanos::from_millis(100);
/// The threads of a dying process are woken this close together.
const MAX_KILL_SPREAD: Nanos = Nanos::from_millis(1);
const MAX_HANDOVERS: usize = 16;
/// The recorder answers from a listing of `/proc/locks` that can be this old.
const MAX_LISTING_AGE: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lock {
    Gil(ProcessIx),
    Object(Option<ProcessIx>, Object),
    /// Nothing tells it from others, so only the thread's own wake-ups count.
    Unnamed(ThreadIx),
}

/// Both are in time order.
#[derive(Default)]
struct History {
    releases: Vec<(Nanos, Actor)>,
    owners: Vec<(Nanos, Owner)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    pub holder: Option<Actor>,
    /// The lock named the holder. Otherwise that is inferred.
    pub is_seen: bool,
    pub since: Nanos,
}

pub struct Locks {
    histories: FxHashMap<Lock, History>,
    /// For each waker of threads of a process that then ended.
    last_wakes: FxHashMap<(Actor, ProcessIx), Vec<Wake>>,
}

/// When a thread was woken, and what it had waited on.
type Wake = (Nanos, Option<Object>);

impl Locks {
    pub fn new(timelines: &Timelines) -> Self {
        let mut locks = Self { histories: FxHashMap::default(), last_wakes: FxHashMap::default() };
        for at in (0..timelines.len()).filter(|&at| timelines.traits(at).is_some()) {
            let wait = timelines.wait(at);
            if let Some(waker) = wait.actor.filter(|_| ends_thread(timelines, at)) {
                let key = (waker, timelines.context.catalog.threads[wait.thread].process);
                locks.last_wakes.entry(key).or_default().push((wait.ready, wait.object));
            }
        }
        locks.last_wakes.values_mut().for_each(|wakes| wakes.sort_unstable());
        let mut silent_releases = SilentReleases::default();
        for at in 0..timelines.len() {
            let Some(lock) = lock(timelines, at) else { continue };
            let wait = timelines.wait(at);
            let waker = wait.actor.filter(|actor| {
                matches!(actor, Actor::Thread(_) | Actor::Outsider(_) | Actor::Invisible)
                    && !locks.is_killed(timelines, at)
            });
            let waker = match (waker, lock) {
                (None, Lock::Gil(_)) => silent_releases.holder(timelines, at).map(Actor::Thread),
                _ => waker,
            };
            let history = locks.histories.entry(lock).or_default();
            history.releases.extend(waker.map(|waker| (wait.ready, waker)));
            let owners = during(&timelines.segment.clues.owners, wait);
            history.owners.extend(owners.iter().map(|clue| (clue.time, clue.fact)));
        }
        for history in locks.histories.values_mut() {
            history.releases.sort_by_key(|&(time, _)| time);
            history.owners.sort_by_key(|&(time, _)| time);
        }
        locks
    }

    /// Its wake-up was the end of its process, and not what it waited for.
    pub fn is_killed(&self, timelines: &Timelines, at: WaitIx) -> bool {
        is_ended_by_fatal_signal(timelines, at) || self.looks_killed(timelines, at)
    }

    /// For a trace without signals, and for the threads that an exit takes along.
    fn looks_killed(&self, timelines: &Timelines, at: WaitIx) -> bool {
        let wait = timelines.wait(at);
        let is_thread =
            |it: &Actor| matches!(it, Actor::Thread(_) | Actor::Outsider(_) | Actor::Invisible);
        let Some(waker) = wait.actor.filter(is_thread).filter(|_| ends_thread(timelines, at))
        else {
            return false;
        };
        let process = timelines.context.catalog.threads[wait.thread].process;
        let wakes = self.last_wakes.get(&(waker, process)).map_or(&[][..], Vec::as_slice);
        let near = &wakes[wakes.partition_point(|of| of.0 + MAX_KILL_SPREAD < wait.ready)..];
        let near = near.iter().take(MAX_HANDOVERS);
        let mut near = near.filter(|of| of.0 <= wait.ready + MAX_KILL_SPREAD).map(|of| of.1);
        let is_futex = |object| matches!(object, Some(Object::Futex(_)));
        match waker {
            // Anyone can write to a pipe, but not wake a thread on a futex with the same stroke.
            _ if !is_futex(wait.object) => near.any(is_futex),
            Actor::Thread(waker) if timelines.context.is_in_one_process(wait, waker) => {
                near.any(|other| other != wait.object)
            }
            _ => {
                let owner = during(&timelines.segment.clues.owners, wait).last();
                owner.is_none_or(|owner| owner.fact.actor != waker)
            }
        }
    }

    /// Nothing is known to end the wait, other than the end of the recording or of its process.
    pub fn outlasts_segment(&self, timelines: &Timelines, at: WaitIx) -> bool {
        let wait = timelines.wait(at);
        match wait.is_cut_at_end {
            true if wait.actor.is_none() || timelines.has_timed_out(at) => true,
            _ => self.is_killed(timelines, at),
        }
    }

    /// Who held the lock that a wait is blocked on. `None` if it is not for a lock.
    pub fn tenure(&self, timelines: &Timelines, mut at: WaitIx, time: Nanos) -> Option<Tenure> {
        let mut tenure = self.own_tenure(timelines, at, time)?;
        // Where each waiter sleeps on a futex of its own, the waker may still be in the queue.
        for _ in 0..MAX_HANDOVERS {
            let Tenure { holder: Some(Actor::Thread(holder)), is_seen: false, since } = tenure
            else {
                break;
            };
            let mut earlier = timelines.before(holder, time).take(MAX_HANDOVERS);
            let Some(queued) = earlier.find(|&other| timelines.are_alike(at, other)) else { break };
            if timelines.doing(holder, time).0 != Doing::Blocked(queued) {
                tenure.since = since.max(timelines.wait(queued).ready);
                break;
            }
            let Some(next) = self.own_tenure(timelines, queued, time) else { break };
            (at, tenure) = (queued, Tenure { since: since.max(next.since), ..next });
        }
        Some(tenure)
    }

    fn own_tenure(&self, timelines: &Timelines, at: WaitIx, time: Nanos) -> Option<Tenure> {
        let lock = lock(timelines, at)?;
        let History { releases, owners } = self.histories.get(&lock)?;
        let (stall, next) = (timelines.stall(at), releases.partition_point(|of| of.0 < time));
        let since = releases[..next].last().map_or(Nanos::ZERO, |release| release.0);
        // Noise can split the retries for the GIL, which go on until it is released.
        let (last, own) = (timelines.last_retry(at), Actor::Thread(timelines.wait(at).thread));
        let tries_again = matches!(lock, Lock::Gil(_)) && timelines.has_timed_out(last);
        let is_due = |&&(time, by): &&(Nanos, Actor)| time <= stall.end || tries_again && by != own;
        let release = releases.get(next).filter(is_due);
        let until = release.map_or(stall.end, |release| release.0);
        let owner = owners[..owners.partition_point(|of| of.0 <= until)].last();
        // A reading from before the stall may be of a holder whose release woke nobody.
        let owner = owner.filter(|of| of.0 > since && (of.0 >= stall.start || release.is_none()));
        let owner =
            owner.filter(|&&reading| self.still_holds(timelines, lock, reading, (time, release)));
        let (waker, catalog) = (release.map(|release| release.1), timelines.context.catalog);
        let holder = match (owner.map(|of| of.1), waker) {
            (
                Some(Owner { actor: Actor::Thread(leader), is_process: true }),
                Some(Actor::Thread(it)),
            ) if catalog.threads[leader].process == catalog.threads[it].process => waker,
            (Some(owner), _) => Some(owner.actor),
            (None, _) => waker,
        };
        Some(Tenure { holder, is_seen: owner.is_some(), since: since.max(stall.start) })
    }

    /// A lock can change hands and wake nobody, so a reading of its owner is true only of its
    /// moment. It is taken to hold at `time` unless the trace contradicts that.
    fn still_holds(
        &self,
        timelines: &Timelines,
        wanted: Lock,
        (read_at, owner): (Nanos, Owner),
        (time, release): (Nanos, Option<&(Nanos, Actor)>),
    ) -> bool {
        let Actor::Thread(holder) = owner.actor else { return true };
        let threads = &timelines.context.catalog.threads;
        let (doing, _) = timelines.doing(holder, time);
        // One that queues for the lock and gets it was not holding it.
        if let Doing::Blocked(at) = doing
            && lock(timelines, at) == Some(wanted)
            && !self.outlasts_segment(timelines, timelines.last_retry(at))
        {
            return false;
        }
        let Some(&(released_at, Actor::Thread(waker))) = release else { return true };
        let is_own = waker == holder
            || owner.is_process && threads[waker].process == threads[holder].process;
        // If the owner has slept since the reading, the wake-up was a signal and no release.
        let listed_at = if owner.is_process { read_at - MAX_LISTING_AGE } else { read_at };
        let has_slept = matches!(
            timelines.doing(holder, released_at),
            (Doing::Blocked(_), since) if since <= listed_at
        );
        is_own || has_slept
    }
}

#[inline]
fn lock(timelines: &Timelines, at: WaitIx) -> Option<Lock> {
    let traits = timelines.traits(at).filter(|traits| traits.role == Role::Exclusion)?;
    let (wait, catalog) = (timelines.wait(at), timelines.context.catalog);
    let process = catalog.threads[wait.thread].process;
    Some(match timelines.segment.object(wait, catalog) {
        _ if traits.reason == ReasonIx::GIL => Lock::Gil(process),
        Some(object) => Lock::Object((!is_shared(catalog, object)).then_some(process), object),
        None => Lock::Unnamed(wait.thread),
    })
}

#[inline]
pub fn is_ended_by_fatal_signal(timelines: &Timelines, at: WaitIx) -> bool {
    let (wait, catalog) = (timelines.wait(at), timelines.context.catalog);
    let killed_at = || catalog.process_of(wait.thread).killed_at;
    !catalog.signals.is_empty()
        && killed_at().is_some_and(|time| time.0.abs_diff(wait.ready.0) <= MAX_KILL_SPREAD.0)
}

/// The process ends right after this wait, which is the thread's last.
#[inline]
fn ends_thread(timelines: &Timelines, at: WaitIx) -> bool {
    let is_dying = |wait: &Wait| {
        let process = timelines.context.catalog.process_of(wait.thread);
        process.has_exited && process.life.end - wait.end <= MAX_DYING
    };
    timelines.is_final(at) && is_dying(timelines.wait(at))
}
