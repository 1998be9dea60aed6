//! Reads the segments once, for all that findings are made from.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use offtrace_format::{Nanos, Relation};
use rustc_hash::FxHashMap;

use super::class::{Class, ClassKey, LEVELS, StallKind};
use super::finding::Stall;
use super::hangs::quiet::{Activity, QuietTime};
use super::last_steps::evidence::Evidence;
use super::loops::{self, EventLoops, MIN_PLAIN_WAITS};
use super::stall_totals::StallTotals;
use super::throttling::{Rhythm, Throttling};
use crate::base::error::Error;
use crate::base::ids::{PoolIx, ServiceIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::behaviour::{self, Behaviours};
use crate::compute::causes::chain::{Chain, chain};
use crate::compute::causes::context::{Context, Traits};
use crate::compute::causes::segment_causes::SegmentCauses;
use crate::compute::causes::standstill::{BEFORE_THE_END, MIN_STUCK, Standstill};
use crate::compute::causes::timelines::WaitIx;
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::pools::Pools;
use crate::compute::common::selection::Selection;
use crate::compute::requests::services::Services;
use crate::compute::requests::slow::Instant;
use crate::compute::requests::suffering::suffering;
use crate::compute::tables::tasks::TaskProfile;
use crate::ingest::slice::{Actor, Wait};
use crate::model::segment::Segment;
use crate::model::sockets::is_client;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// Any wake-up can take this long, and two threads that share a CPU hand it over sooner.
const MIN_DELAY: Nanos = Nanos(500_000);
/// The instants that are followed for one totals: in the whole input, and at least in a segment.
const SAMPLES: usize = 256;
const MIN_SAMPLES: usize = 16;
/// In one segment, of the tallies that a program chooses and of the others.
const MAX_FOLLOWED: usize = 128;
/// Those with the most time.
const MAX_EXPLAINED_SERVICES: usize = 50;
/// Of each recording, the last so many are kept.
const MAX_STANDSTILLS: usize = 8;

#[derive(Default)]
pub struct Observations {
    pub(super) classes: FxHashMap<ClassKey, Class>,
    pub(super) behaviours: Behaviours,
    pub(super) rhythms: FxHashMap<PoolIx, Rhythm>,
    /// The last first.
    pub(super) standstills: Vec<Standstill>,
    pub(super) quiet_activity: Activity,
    pub(super) throttling: Throttling,
    pub(super) evidence: Evidence,
    pub(super) tasks: TaskProfile,
    /// What was behind the sampled instants of slow requests.
    pub(super) request_chains: FxHashMap<ServiceIx, Vec<(Instant, Chain)>>,
}

pub struct Scanner<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) pools: &'a Pools,
    pub(super) loops: EventLoops,
    pub services: Services,
    pub(super) quiet_time: Option<QuietTime>,
    /// Those of the requests that suffered.
    instants: Vec<(ServiceIx, Instant)>,
    selection: &'a Selection,
    /// Each finding lists its stalls.
    pub keeps_stalls: bool,
}

struct Scan<'a> {
    scanner: &'a Scanner<'a>,
    causes: &'a SegmentCauses<'a>,
    bounds: Interval,
    samples: usize,
    /// How often each thread has waited for a request on a server's socket.
    requests: FxHashMap<ThreadIx, u64>,
    /// When a kill, or the end of the recording, cut off waits that had not ended.
    cut_off_at: Vec<Nanos>,
    out: Observations,
}

impl<'a> Scanner<'a> {
    pub fn new(
        analysis: &'a Analysis,
        context: &'a Context,
        pools: &'a Pools,
    ) -> Result<Self, Error> {
        let loops = loops::event_loops(analysis, context)?;
        let (services, mut instants) = (Services::read(analysis, context)?, Vec::new());
        // Filters on waits ask about those waits, and not about whole requests.
        let explained = if analysis.filter.selects_waits() { 0 } else { MAX_EXPLAINED_SERVICES };
        for service in services.served().into_iter().take(explained) {
            let sampled =
                suffering(&services.sums[service]).map_or(&[][..], |(slow, _)| &slow.instants);
            instants.extend(sampled.iter().map(|&instant| (service, instant)));
        }
        Ok(Self {
            context,
            pools,
            loops,
            services,
            quiet_time: QuietTime::of(analysis),
            instants,
            selection: &analysis.selection,
            keeps_stalls: false,
        })
    }
}

impl Reducer for Scanner<'_> {
    type Part = Observations;
    type Output = Observations;

    fn part(&self, segment: &Segment) -> Observations {
        let causes = &SegmentCauses::new(self.context, segment);
        let bounds = causes.timelines.bounds();
        let samples = (SAMPLES as f64 * self.context.graph.share_of_input(bounds)) as usize;
        let out = Observations {
            behaviours: behaviour::observe(&causes.timelines, self.pools),
            throttling: Throttling::of(segment, self.selection, self.keeps_stalls),
            quiet_activity: self
                .quiet_time
                .map(|quiet| quiet.activity(segment, self.selection))
                .unwrap_or_default(),
            tasks: TaskProfile::of(segment, self.context.catalog, self.selection),
            evidence: Evidence::of(&causes.timelines, self.selection),
            ..Observations::default()
        };
        let (samples, requests) = (samples.max(MIN_SAMPLES), FxHashMap::default());
        let mut scan =
            Scan { scanner: self, causes, bounds, samples, requests, cut_off_at: Vec::new(), out };
        (0..causes.timelines.len()).rev().for_each(|at| scan.take(at));
        scan.take_interruptions();
        scan.follow();
        scan.follow_requests();
        scan.take_standstills();
        scan.out
    }

    fn merge(&self, all: &mut Observations, part: Observations) {
        all.tasks.merge(part.tasks);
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
        for (service, chains) in part.request_chains {
            all.request_chains.entry(service).or_default().extend(chains);
        }
        for standstill in part.standstills {
            let known =
                all.standstills.iter().rev().take_while(|of| of.recording == standstill.recording);
            if known.count() < MAX_STANDSTILLS {
                all.standstills.push(standstill);
            }
        }
        all.quiet_activity += part.quiet_activity;
        all.throttling.merge(part.throttling);
        all.evidence.merge(part.evidence);
    }
}

impl Scan<'_> {
    #[inline]
    fn take(&mut self, at: WaitIx) {
        let (timelines, wait) = (&self.causes.timelines, self.causes.timelines.wait(at));
        if wait.runnable().length() >= MIN_DELAY && !wait.is_throttled {
            self.take_delay(wait);
        }
        let Some((stall, traits)) = self.selected_stall(at) else { return };
        let has_socket =
            matches!(traits.reason, ReasonIx::NETWORK | ReasonIx::POLL) || traits.poll.is_some();
        let catalog = timelines.context.catalog;
        let socket = has_socket.then(|| timelines.segment.socket(wait, catalog)).flatten();
        let is_stuck = stall.time.length() >= MIN_STUCK
            && traits.role != Role::Idle
            && self.causes.never_ends(at);
        if is_stuck && stall.time.end <= self.bounds.end {
            self.cut_off_at.push(stall.time.end);
        }
        let sort = match (traits.role, socket.map(|socket| catalog.sockets.get(socket))) {
            (_, Some(socket)) if socket.is_server => {
                *self.requests.entry(wait.thread).or_default() += 1;
                return;
            }
            (Role::Exclusion | Role::Forced, _) if is_stuck => StallKind::Stuck,
            (Role::Exclusion | Role::Forced, _) => StallKind::Blocked,
            _ if is_stuck && self.is_stranded(at, stall) => StallKind::Stranded,
            (_, Some(socket)) if is_client(socket) && is_stuck => StallKind::Stuck,
            (_, Some(socket)) if is_client(socket) => StallKind::Answer,
            (Role::Message, _)
                if traits.poll.is_none() || !self.scanner.loops.contains_key(&wait.thread) =>
            {
                if is_stuck {
                    return;
                } else {
                    StallKind::Blocked
                }
            }
            _ => return,
        };
        self.add(stall, sort(traits.signature), traits.reason, traits.role);
    }

    /// It has something to hand over that is not taken, or reads a pipe that no writer will close.
    fn is_stranded(&self, at: WaitIx, stall: Stall) -> bool {
        let (causes, waiter) = (self.causes, Actor::Thread(stall.thread));
        causes.dependency(at, stall.time.end).is_some_and(|dependency| match dependency.relation {
            Relation::PIPE_ROOM
            | Relation::SOCKET_ROOM
            | Relation::TCP_WINDOW
            | Relation::FIFO_READER => true,
            _ if dependency.is_leaked() => true,
            // A poll on a pipe to oneself is how many programs wait for signals.
            Relation::PIPE_DATA => {
                dependency.is_complete
                    && causes.timelines.traits(at).is_some_and(|of| of.reason == ReasonIx::PIPE)
                    && dependency.object.as_bytes().starts_with(b"pipe:")
                    && causes.dependencies().next(
                        &causes.timelines,
                        waiter,
                        &dependency,
                        stall.time.end,
                    ) == Some(waiter)
            }
            _ => false,
        })
    }

    /// The threads of one kill are cut off within a few milliseconds of the first.
    fn take_standstills(&mut self) {
        let (timelines, quiet) = (&self.causes.timelines, self.scanner.quiet_time);
        let end = timelines.context.catalog.recordings[timelines.segment.recording].analyzed().end;
        self.cut_off_at.sort_unstable();
        let kills = self.cut_off_at.chunk_by(|one, next| *next - *one <= BEFORE_THE_END);
        let mut moments = Vec::from_iter(kills.rev().map(|times| (times[0], times[0] < end)));
        let quiet = quiet.filter(|quiet| self.bounds.contains(quiet.time.end - Nanos(1)));
        moments.splice(..0, quiet.map(|quiet| (quiet.time.end, quiet.is_ended_by_kill)));
        moments.dedup_by_key(|moment| moment.0);
        let moments = moments.into_iter().take(MAX_STANDSTILLS);
        self.out.standstills =
            moments.map(|(moment, is_kill)| Standstill::at(self.causes, moment, is_kill)).collect();
    }

    fn take_delay(&mut self, wait: &Wait) {
        let selection = self.scanner.selection;
        let selected = selection.candidate(wait, self.causes.timelines.segment.window);
        let Some(selected) = selected.filter(|_| selection.parts(wait.kind()).runnable) else {
            return;
        };
        let stall = Stall { thread: wait.thread, time: selected.runnable() };
        self.add(stall, StallKind::Delayed, ReasonIx::CPU, Role::Forced);
        if Rhythm::counts(wait) && wait.end <= self.bounds.end {
            self.out.rhythms.entry(self.scanner.pools.of(wait.thread)).or_default().add(wait);
        }
    }

    /// The long waits that keep a loop from its events, or a server from its requests.
    fn take_interruptions(&mut self) {
        let (scanner, timelines) = (self.scanner, &self.causes.timelines);
        let mut found = Vec::new();
        let mut note = |at, sort: fn(_) -> StallKind| {
            let long =
                self.selected_stall(at).filter(|(stall, _)| stall.time.length() >= LEVELS[1]);
            found.extend(long.map(|(stall, it)| (stall, sort(it.signature), it.reason, it.role)));
        };
        let is_here = |&(&thread, _): &(&ThreadIx, _)| timelines.place(thread) != 0;
        for (&thread, event_loop) in scanner.loops.iter().filter(is_here) {
            event_loop
                .blocking_waits(timelines, thread)
                .into_iter()
                .for_each(|at| note(at, StallKind::InLoop));
        }
        for (&thread, &requests) in &self.requests {
            if requests >= MIN_PLAIN_WAITS && !scanner.loops.contains_key(&thread) {
                let is_sleep = |at| timelines.traits(at).is_some_and(|it| it.role == Role::Sleep);
                let sleeps = loops::between(timelines, thread, |at| !is_sleep(at));
                if sleeps.len() as u64 * MIN_PLAIN_WAITS <= requests {
                    sleeps.into_iter().for_each(|at| note(at, StallKind::InServer));
                }
            }
        }
        for (&thread, event_loop) in scanner.loops.iter().filter(is_here) {
            if scanner.selection.has_thread(thread) && scanner.selection.admits_running() {
                let stalls = event_loop.busy_times(timelines, thread).into_iter();
                let stalls = stalls.map(|time| Stall { thread, time: time.within(self.bounds) });
                found.extend(
                    stalls.map(|stall| (stall, StallKind::BusyLoop, ReasonIx::CPU, Role::Forced)),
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
        let (timelines, selection) = (&self.causes.timelines, self.scanner.selection);
        let traits = timelines.traits(at).filter(|_| timelines.last_retry(at) == at)?;
        let (wait, window) = (timelines.wait(at), timelines.segment.window);
        let whole = Wait { start: timelines.stall(at).start, ..*wait };
        let selected =
            selection.candidate(&whole, window).filter(|_| selection.parts(wait.kind()).blocked)?;
        Some((Stall { thread: wait.thread, time: selected.blocked() }, *traits))
    }

    #[inline]
    fn add(&mut self, stall: Stall, sort: StallKind, reason: ReasonIx, role: Role) {
        let piece = stall.time.within(self.bounds);
        if !piece.is_empty() {
            let class = self.out.classes.entry((self.scanner.pools.of(stall.thread), sort));
            let class = class.or_insert_with(|| Class::new(reason, role));
            class.add(stall, piece, self.samples);
            if self.scanner.keeps_stalls && piece.end == stall.time.end {
                class.keep(stall);
            }
        }
    }

    fn follow_requests(&mut self) {
        let (catalog, segment) = (self.scanner.context.catalog, self.causes.timelines.segment);
        for &(service, instant) in &self.scanner.instants {
            if segment.time.contains(instant.time - Nanos(1))
                && catalog.process_of(instant.thread).recording == segment.recording
            {
                let chain = chain(self.causes, instant.thread, instant.time);
                self.out.request_chains.entry(service).or_default().push((instant, chain));
            }
        }
    }

    fn follow(&mut self) {
        let mut tallies = [Vec::new(), Vec::new()];
        for (&key, class) in &mut self.out.classes {
            let is_chosen = matches!(key.1, StallKind::Blocked(_)) && class.role == Role::Message;
            tallies[usize::from(is_chosen)]
                .extend((0..).zip(&mut class.levels).map(|(level, it)| (key, level, it)));
        }
        for mut tallies in tallies {
            tallies.sort_by_key(|(key, level, totals): &(_, u8, &mut StallTotals)| {
                (Reverse(totals.wall), *key, *level)
            });
            for (rank, (_, _, totals)) in tallies.into_iter().enumerate() {
                totals.follow(self.causes, rank < MAX_FOLLOWED);
            }
        }
    }
}
