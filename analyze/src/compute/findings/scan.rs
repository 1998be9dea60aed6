//! Reads the segments once, for all that findings are made from.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::class::{Class, ClassKey, LEVELS, Sort};
use super::deadlock::{Deadlocks, MIN_DEADLOCK};
use super::finding::Stall;
use super::loops::{self, EventLoops, MIN_PLAIN_WAITS};
use super::tally::Tally;
use super::throttling::{Rhythm, Throttling};
use crate::base::error::Error;
use crate::base::ids::{PoolIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::analysis::{Analysis, Reducer};
use crate::compute::causes::behaviour::{self, Behaviours};
use crate::compute::causes::context::{Context, Traits};
use crate::compute::causes::scene::Scene;
use crate::compute::causes::timelines::WaitIx;
use crate::compute::pools::Pools;
use crate::compute::selection::Selection;
use crate::ingest::slice::Wait;
use crate::model::segment::Segment;
use crate::model::sockets::is_client;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// Any wake-up can take this long, and two threads that share a CPU hand it over sooner.
const MIN_DELAY: Nanos = Nanos(500_000);
/// The instants that are followed for one tally: in the whole input, and at least in a segment.
const SAMPLES: usize = 256;
const MIN_SAMPLES: usize = 16;
/// In one segment, of the tallies that a program chooses and of the others.
const MAX_FOLLOWED: usize = 128;

#[derive(Default)]
pub struct Observations {
    pub(super) classes: FxHashMap<ClassKey, Class>,
    pub(super) behaviours: Behaviours,
    pub(super) rhythms: FxHashMap<PoolIx, Rhythm>,
    pub(super) deadlocks: Deadlocks,
    pub(super) throttling: Throttling,
}

pub struct Scanner<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) pools: &'a Pools,
    pub(super) loops: EventLoops,
    selection: &'a Selection,
}

struct Scan<'a> {
    scanner: &'a Scanner<'a>,
    scene: &'a Scene<'a>,
    bounds: Interval,
    samples: usize,
    /// How often each thread has waited for a request on a server's socket.
    requests: FxHashMap<ThreadIx, u64>,
    out: Observations,
}

impl<'a> Scanner<'a> {
    pub fn new(
        analysis: &'a Analysis,
        context: &'a Context,
        pools: &'a Pools,
    ) -> Result<Self, Error> {
        let loops = loops::event_loops(analysis, context)?;
        Ok(Self { context, pools, loops, selection: &analysis.selection })
    }
}

impl Reducer for Scanner<'_> {
    type Part = Observations;
    type Output = Observations;

    fn part(&self, segment: &Segment) -> Observations {
        let scene = &Scene::new(self.context, segment);
        let bounds = scene.timelines.bounds();
        let samples = (SAMPLES as f64 * self.context.graph.share_of_input(bounds)) as usize;
        let out = Observations {
            behaviours: behaviour::observe(&scene.timelines, self.pools),
            throttling: Throttling::of(segment, self.selection),
            ..Observations::default()
        };
        let (samples, requests) = (samples.max(MIN_SAMPLES), FxHashMap::default());
        let mut scan = Scan { scanner: self, scene, bounds, samples, requests, out };
        (0..scene.timelines.len()).rev().for_each(|at| scan.take(at));
        scan.take_interruptions();
        scan.follow();
        scan.out
    }

    fn merge(&self, all: &mut Observations, part: Observations) {
        for (key, class) in part.classes {
            match all.classes.entry(key) {
                Entry::Occupied(mut known) => known.get_mut().merge(class),
                Entry::Vacant(place) => _ = place.insert(class),
            }
        }
        part.behaviours
            .into_iter()
            .for_each(|(key, it)| all.behaviours.entry(key).or_default().merge(it));
        part.rhythms
            .into_iter()
            .for_each(|(key, it)| all.rhythms.entry(key).or_default().merge(&it));
        all.deadlocks.merge(part.deadlocks);
        all.throttling.merge(part.throttling);
    }
}

impl Scan<'_> {
    #[inline]
    fn take(&mut self, at: WaitIx) {
        let (timelines, wait) = (&self.scene.timelines, self.scene.timelines.wait(at));
        if wait.runnable().length() >= MIN_DELAY && !wait.is_throttled {
            self.take_delay(wait);
        }
        let Some((stall, traits)) = self.selected_stall(at) else { return };
        let has_socket =
            matches!(traits.reason, ReasonIx::NETWORK | ReasonIx::POLL) || traits.poll.is_some();
        let catalog = timelines.context.catalog;
        let socket = has_socket.then(|| timelines.segment.socket(wait, catalog)).flatten();
        let is_stuck = || stall.time.length() >= MIN_DEADLOCK && self.scene.never_ends(at);
        let sort = match (traits.role, socket.map(|socket| catalog.sockets.get(socket))) {
            (_, Some(socket)) if socket.is_server => {
                *self.requests.entry(wait.thread).or_default() += 1;
                return;
            }
            (Role::Exclusion | Role::Forced, _) if is_stuck() => Sort::Stuck,
            (Role::Exclusion | Role::Forced, _) => Sort::Blocked,
            (_, Some(socket)) if is_client(socket) && is_stuck() => Sort::Stuck,
            (_, Some(socket)) if is_client(socket) => Sort::Answer,
            (Role::Message, _)
                if traits.poll.is_none() || !self.scanner.loops.contains_key(&wait.thread) =>
            {
                if is_stuck() {
                    return;
                } else {
                    Sort::Blocked
                }
            }
            _ => return,
        };
        if traits.role == Role::Exclusion
            && stall.time.length() >= MIN_DEADLOCK
            && stall.time.end <= self.bounds.end
        {
            self.out.deadlocks.examine(self.scene, stall);
        }
        self.add(stall, sort(traits.signature), traits.reason, traits.role);
    }

    fn take_delay(&mut self, wait: &Wait) {
        let selection = self.scanner.selection;
        let selected = selection.candidate(wait, self.scene.timelines.segment.window);
        let Some(selected) = selected.filter(|_| selection.parts(wait.kind()).runnable) else {
            return;
        };
        let stall = Stall { thread: wait.thread, time: selected.runnable() };
        self.add(stall, Sort::Delayed, ReasonIx::CPU, Role::Forced);
        if Rhythm::counts(wait) && wait.end <= self.bounds.end {
            self.out.rhythms.entry(self.scanner.pools.of(wait.thread)).or_default().add(wait);
        }
    }

    /// The long waits that keep a loop from its events, or a server from its requests.
    fn take_interruptions(&mut self) {
        let (scanner, timelines) = (self.scanner, &self.scene.timelines);
        let mut found = Vec::new();
        let mut note = |at, sort: fn(_) -> Sort| {
            let long =
                self.selected_stall(at).filter(|(stall, _)| stall.time.length() >= LEVELS[1]);
            found.extend(long.map(|(stall, it)| (stall, sort(it.signature), it.reason, it.role)));
        };
        let is_here = |&(&thread, _): &(&ThreadIx, _)| timelines.place(thread) != 0;
        for (&thread, event_loop) in scanner.loops.iter().filter(is_here) {
            event_loop
                .blocking_waits(timelines, thread)
                .into_iter()
                .for_each(|at| note(at, Sort::InLoop));
        }
        for (&thread, &requests) in &self.requests {
            if requests >= MIN_PLAIN_WAITS && !scanner.loops.contains_key(&thread) {
                let is_sleep = |at| timelines.traits(at).is_some_and(|it| it.role == Role::Sleep);
                let sleeps = loops::between(timelines, thread, |at| !is_sleep(at));
                if sleeps.len() as u64 * MIN_PLAIN_WAITS <= requests {
                    sleeps.into_iter().for_each(|at| note(at, Sort::InServer));
                }
            }
        }
        for (&thread, event_loop) in scanner.loops.iter().filter(is_here) {
            if scanner.selection.has_thread(thread) && scanner.selection.admits_running() {
                let stalls = event_loop.busy_times(timelines, thread).into_iter();
                let stalls = stalls.map(|time| Stall { thread, time: time.within(self.bounds) });
                found.extend(
                    stalls.map(|stall| (stall, Sort::BusyLoop, ReasonIx::CPU, Role::Forced)),
                );
            }
        }
        found.sort_by_key(|(stall, ..)| (Reverse(stall.time.end), stall.thread));
        found
            .into_iter()
            .for_each(|(stall, sort, reason, role)| self.add(stall, sort, reason, role));
    }

    /// The stall that a wait is the last of, within the window.
    #[inline]
    fn selected_stall(&self, at: WaitIx) -> Option<(Stall, Traits)> {
        let (timelines, selection) = (&self.scene.timelines, self.scanner.selection);
        let traits = timelines.traits(at).filter(|_| timelines.last_retry(at) == at)?;
        let (wait, window) = (timelines.wait(at), timelines.segment.window);
        let whole = Wait { start: timelines.stall(at).start, ..*wait };
        let selected =
            selection.candidate(&whole, window).filter(|_| selection.parts(wait.kind()).blocked)?;
        Some((Stall { thread: wait.thread, time: selected.blocked() }, *traits))
    }

    #[inline]
    fn add(&mut self, stall: Stall, sort: Sort, reason: ReasonIx, role: Role) {
        let piece = stall.time.within(self.bounds);
        if !piece.is_empty() {
            let class = self.out.classes.entry((self.scanner.pools.of(stall.thread), sort));
            class.or_insert_with(|| Class::new(reason, role)).add(stall, piece, self.samples);
        }
    }

    fn follow(&mut self) {
        let mut tallies = [Vec::new(), Vec::new()];
        for (&key, class) in &mut self.out.classes {
            let is_chosen = matches!(key.1, Sort::Blocked(_)) && class.role == Role::Message;
            tallies[usize::from(is_chosen)]
                .extend((0..).zip(&mut class.levels).map(|(level, it)| (key, level, it)));
        }
        for mut tallies in tallies {
            tallies.sort_by_key(|(key, level, tally): &(_, u8, &mut Tally)| {
                (Reverse(tally.wall), *key, *level)
            });
            for (rank, (_, _, tally)) in tallies.into_iter().enumerate() {
                tally.follow(self.scene, rank < MAX_FOLLOWED);
            }
        }
    }
}
