//! Tells a wait for work from a wait for an answer, by who wakes whom.

use offtrace_format::Nanos;
use offtrace_reasons::MAX_RETRY_RUN;
use rustc_hash::FxHashMap;

use super::timelines::{Timelines, WaitIx};
use crate::base::ids::{PoolIx, SignatureIx, ThreadIx};
use crate::compute::common::pools::Pools;
use crate::ingest::slice::Actor;
use crate::stacks::classify::roles::Role;

/// An answer is recognized when it comes back through at most so many wake-ups.
const TRAIL_LENGTH: usize = 6;
/// A thread that gives back what it took has held it for at least this long.
const MIN_HOLD: Nanos = Nanos::from_millis(1);
const MAX_PLACES: usize = 8;

/// Counts of the waits of one pool in one place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Behaviour {
    /// Those that a recorded thread ended. All others are among them.
    pub woken: u64,
    /// The waiter's own last wake-up of another thread led to it.
    answered: u64,
    by_creator: u64,
    /// A thread's first in this place, and those of them whose waker nobody had asked.
    firsts: u64,
    unasked_firsts: u64,
    /// By a thread that has waited in the same place, and has done something else since.
    handed_over: u64,
    /// By a thread that never waits there.
    foreign: u64,
    foreign_firsts: u64,
    /// Its waker had just woken another.
    broadcast: u64,
    /// It began as soon as the last one in the same place had ended.
    repeated: u64,
    /// The pool that wakes most, if one does, and its lead in the vote.
    waker: Option<(PoolIx, u64)>,
}

pub type Behaviours = FxHashMap<(PoolIx, SignatureIx), Behaviour>;

impl Behaviour {
    /// Requests and answers look alike once they alternate, so the start tells who serves whom.
    pub fn awaits_answers(&self) -> bool {
        self.answered * 20 >= self.woken.max(1)
            && self.by_creator * 2 < self.woken
            && self.unasked_firsts * 2 < self.firsts.max(1)
    }

    /// Its threads hand each other something scarce, one at a time and not as at a barrier.
    pub fn shares_resources(&self) -> bool {
        self.handed_over >= 5
            && self.handed_over * 2 >= self.woken.saturating_sub(self.repeated)
            && self.foreign * 20 <= self.woken
            && self.foreign_firsts == 0
            && self.broadcast.saturating_sub(self.repeated) * 10 < self.woken * 3
    }

    pub fn main_waker(&self) -> Option<PoolIx> {
        self.waker.filter(|&(_, lead)| lead * 2 >= self.woken).map(|(pool, _)| pool)
    }

    pub fn merge(&mut self, other: Self) {
        self.woken += other.woken;
        self.answered += other.answered;
        self.by_creator += other.by_creator;
        self.firsts += other.firsts;
        self.unasked_firsts += other.unasked_firsts;
        self.handed_over += other.handed_over;
        self.foreign += other.foreign;
        self.foreign_firsts += other.foreign_firsts;
        self.broadcast += other.broadcast;
        self.repeated += other.repeated;
        other.waker.into_iter().for_each(|(pool, lead)| self.vote(pool, lead));
    }

    #[inline]
    fn vote(&mut self, pool: PoolIx, votes: u64) {
        self.waker = Some(match self.waker {
            Some((leader, lead)) if leader == pool => (pool, lead + votes),
            Some((leader, lead)) if lead >= votes => (leader, lead - votes),
            Some((_, lead)) => (pool, votes - lead),
            None => (pool, votes),
        });
    }
}

#[derive(Default)]
struct ThreadState {
    /// The wakers that led to its last wake-up, each with its own number of wake-ups at that time.
    trail: [Option<(ThreadIx, u32)>; TRAIL_LENGTH],
    wakeups: u32,
    last_wait: Option<WaitIx>,
    /// When it last woke a thread, and in which place.
    last_wake: Option<(Nanos, SignatureIx)>,
    places: Vec<SignatureIx>,
}

pub fn observe(timelines: &Timelines, pools: &Pools) -> Behaviours {
    let mut states = Vec::from_iter((0..timelines.place_count()).map(|_| ThreadState::default()));
    let mut behaviours = Behaviours::default();
    for at in 0..timelines.segment.slices.waits.len() as WaitIx {
        let is_message = |role| matches!(role, Role::Message | Role::Idle);
        let Some(traits) = timelines.traits(at).filter(|of| is_message(of.role)) else { continue };
        let wait = timelines.wait(at);
        match wait.actor {
            Some(Actor::Thread(waker)) => {
                let counts = behaviours.entry((pools.of(wait.thread), traits.signature));
                count(
                    counts.or_default(),
                    &mut states,
                    timelines,
                    pools,
                    (at, traits.signature, waker),
                );
            }
            _ if timelines.has_timed_out(at) => {}
            _ => states[timelines.place(wait.thread)].trail = [None; TRAIL_LENGTH],
        }
    }
    behaviours
}

#[inline]
fn count(
    counts: &mut Behaviour,
    states: &mut [ThreadState],
    timelines: &Timelines,
    pools: &Pools,
    (at, signature, waker): (WaitIx, SignatureIx, ThreadIx),
) {
    let (wait, threads) = (timelines.wait(at), &timelines.context.catalog.threads);
    let (thread, place, waker_place) =
        (wait.thread, timelines.place(wait.thread), timelines.place(waker));
    let (own, other) = (&states[place], &states[waker_place]);
    let is_alike = |&earlier: &WaitIx| {
        timelines.are_alike(at, earlier)
            || wait
                .object
                .zip(timelines.wait(earlier).object)
                .is_some_and(|(one, other)| one.is_same_futex(other))
    };
    let peer_wait = other.last_wait.filter(is_alike).map(|earlier| timelines.wait(earlier));
    let is_peer = peer_wait.is_some() || pools.of(waker) == pools.of(thread);
    let is_first = threads[thread].observed.start >= timelines.segment.time.start
        && own.places.len() < MAX_PLACES
        && !own.places.contains(&signature);
    // The last wake-up of a thread is mostly the order to stop.
    let is_foreign = !is_peer && !timelines.is_final(at);

    counts.woken += 1;
    let mut trail = other.trail.iter().flatten();
    counts.answered +=
        u64::from(trail.any(|&(of, count)| of == thread && count + 2 >= own.wakeups));
    counts.by_creator += u64::from(threads[thread].creator == Some(waker));
    counts.firsts += u64::from(is_first);
    counts.unasked_firsts +=
        u64::from(is_first && other.trail[0].is_none() && threads[waker].creator != Some(thread));
    counts.handed_over +=
        u64::from(is_peer && peer_wait.is_none_or(|it| wait.ready - it.end >= MIN_HOLD));
    counts.foreign += u64::from(is_foreign);
    counts.foreign_firsts += u64::from(is_foreign && is_first && !wait.is_cut_at_start);
    let is_now = |(time, of): (Nanos, _)| {
        of == signature && wait.ready.0.abs_diff(time.0) <= MAX_RETRY_RUN.0
    };
    counts.broadcast += u64::from(other.last_wake.is_some_and(is_now));
    let earlier = own.last_wait.filter(|&earlier| timelines.are_alike(at, earlier));
    counts.repeated +=
        u64::from(earlier.is_some_and(|it| wait.start - timelines.wait(it).end <= MAX_RETRY_RUN));
    counts.vote(pools.of(waker), 1);

    let mut trail = other.trail;
    trail.rotate_right(1);
    trail[0] = Some((waker, other.wakeups));
    if waker_place != 0 {
        states[waker_place].last_wake = Some((wait.ready, signature));
    }
    let own = &mut states[place];
    (own.trail, own.wakeups, own.last_wait) = (trail, own.wakeups + 1, Some(at));
    own.places.extend(is_first.then_some(signature));
}
