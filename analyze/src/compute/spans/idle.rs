//! Where the threads of each pool wait for work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::error::Error;
use crate::base::ids::{PoolIx, SignatureIx};
use crate::compute::causes::behaviour::{self, Behaviour};
use crate::compute::causes::context::Context;
use crate::compute::causes::timelines::{Timelines, WaitIx};
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::pools::Pools;
use crate::ingest::slice::WaitKind;
use crate::model::segment::Segment;
use crate::model::sockets::is_client;
use crate::stacks::classify::roles::{Poll, Role};

const MIN_WAITS: u64 = 3;
/// A place with fewer than one in so many of a pool's waits is not where each job begins.
const MAX_RARITY: u64 = 20;

/// Each with one of its waits.
pub type IdlePlaces = FxHashMap<(PoolIx, SignatureIx), WaitKind>;

/// The waits of one pool in one place, where they may be for work.
struct IdleCandidate {
    kind: WaitKind,
    /// A rule knows it as idle, or as an event loop's poll.
    is_known: bool,
    time: Nanos,
    /// Timed retries count as one.
    count: u64,
    timeouts: u64,
    for_requests: u64,
    for_answers: u64,
    behaviour: Behaviour,
}

type IdleCandidates = BTreeMap<(PoolIx, SignatureIx), IdleCandidate>;

struct PlacesReducer<'a>(&'a Context<'a>, &'a Pools);

pub fn idle_places(
    analysis: &Analysis,
    context: &Context,
    pools: &Pools,
) -> Result<IdlePlaces, Error> {
    let places = Vec::from_iter(analysis.reduce(&PlacesReducer(context, pools))?);
    let mut idle = IdlePlaces::default();
    for of_pool in places.chunk_by(|(one, _), (other, _)| one.0 == other.0) {
        let (known, others): (Vec<_>, Vec<_>) =
            of_pool.iter().partition(|(_, it)| it.is_known || it.for_requests * 2 > it.count);
        let known_count: u64 = known.iter().map(|(_, it)| it.count).sum();
        let most = others.iter().map(|(_, it)| it.count).max().unwrap_or(0);
        let guess = others
            .into_iter()
            .filter(|(_, it)| it.count >= MIN_WAITS && it.count * MAX_RARITY >= most)
            .max_by_key(|(_, it)| it.likelihood(analysis))
            .filter(|(_, it)| {
                let awaits_answers = it.for_answers > 0 || it.behaviour.awaits_answers();
                known_count == 0 || known_count * MAX_RARITY < it.count && !awaits_answers
            });
        idle.extend(known.into_iter().chain(guess).map(|(key, it)| (*key, it.kind)));
    }
    Ok(idle)
}

impl IdleCandidate {
    /// A job runs below the loop that takes it, so the wait for work is the outermost.
    fn likelihood(&self, analysis: &Analysis) -> impl Ord + use<> {
        let stacks = analysis.stacks;
        let depth = self.kind.stack.and_then(|stack| {
            stacks.get(stack).user.iter().rposition(|&location| !stacks.is_in_c_library(location))
        });
        let is_woken = self.timeouts * 2 < self.count;
        let is_no_client = self.for_answers * 2 <= self.count;
        (is_no_client, is_woken, Reverse(depth), !self.behaviour.awaits_answers(), self.time)
    }

    fn merge(&mut self, other: Self) {
        self.time += other.time;
        self.count += other.count;
        self.timeouts += other.timeouts;
        self.for_requests += other.for_requests;
        self.for_answers += other.for_answers;
        self.behaviour.merge(other.behaviour);
    }
}

impl Reducer for PlacesReducer<'_> {
    type Part = IdleCandidates;
    type Output = IdleCandidates;

    fn part(&self, segment: &Segment) -> IdleCandidates {
        let (Self(context, pools), timelines) = (self, Timelines::new(self.0, segment));
        let (behaviours, mut places) =
            (behaviour::observe(&timelines, pools), FxHashMap::default());
        for at in 0..segment.slices.waits.len() as WaitIx {
            let wait = timelines.wait(at);
            let Some(traits) = timelines.traits(at).filter(|_| wait.stack.is_some()) else {
                continue;
            };
            if !matches!(traits.role, Role::Idle | Role::Message) {
                continue;
            }
            let key = (pools.of(wait.thread), traits.signature);
            let place = places.entry(key).or_insert_with(|| IdleCandidate {
                kind: WaitKind { is_estimated: false, ..wait.kind() },
                is_known: traits.role == Role::Idle || traits.poll == Some(Poll::Loop),
                time: Nanos::ZERO,
                count: 0,
                timeouts: 0,
                for_requests: 0,
                for_answers: 0,
                behaviour: behaviours.get(&key).copied().unwrap_or_default(),
            });
            place.time += wait.length();
            if timelines.last_retry(at) == at {
                let socket = segment.socket(wait, context.catalog);
                let socket = socket.map(|socket| context.catalog.sockets.get(socket));
                place.count += 1;
                place.timeouts += u64::from(timelines.has_timed_out(at));
                place.for_requests += u64::from(socket.is_some_and(|it| it.is_server));
                place.for_answers += u64::from(socket.is_some_and(is_client));
            }
        }
        places.into_iter().collect()
    }

    fn merge(&self, all: &mut IdleCandidates, part: IdleCandidates) {
        for (key, place) in part {
            match all.get_mut(&key) {
                Some(known) => known.merge(place),
                None => drop(all.insert(key, place)),
            }
        }
    }
}
