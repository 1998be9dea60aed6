//! Walks back in time from the end of a path, and changes to the waker at each wake-up.
//!
//! It does not come back when the wait that it left began: what the waker did before that set the
//! time of the wake-up just as much. A lock is the exception, since its holder's past does not
//! matter to a thread that could have come first. So are the waits of a span, whose own thread
//! is what is asked about.

use std::cell::LazyCell;

use offtrace_format::Nanos;
use offtrace_reasons::ReasonIx;
use rustc_hash::FxHashMap;

use super::step::{Part, Step, merge_small};
use super::subject::{Scope, Subject};
use crate::base::error::Error;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::causes::segment_causes::{Awaited, SegmentCauses};
use crate::compute::causes::timelines::{Doing, WaitIx};
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::profile::{Key, Profile};
use crate::compute::requests::request::MatchedCall;
use crate::compute::requests::tracker::each_request;
use crate::ingest::slice::{Actor, WaitKind};
use crate::model::retries::may_have_timed_out;
use crate::model::totals::{Sum, Sums};

/// Past this, the smallest steps are merged.
pub const MAX_STEPS: usize = 100_000;
/// So many changes of thread at one instant are a cycle.
const MAX_HOPS: usize = 256;
/// A thread that has slept so often for equally long is ticking.
const TICKS: usize = 3;
/// Data wakes its reader this soon after it arrives.
const MAX_WAKE_DELAY: Nanos = Nanos(200_000);
const MIN_CUT_OFF: Nanos = Nanos::from_millis(300);
/// Shorter time on the run queue is not put down to a rival.
const MIN_DELAY: Nanos = Nanos::from_millis(1);

pub struct Path {
    pub subject: Subject,
    /// They tile the subject's time.
    pub steps: Vec<Step>,
    /// Exact, also where steps were merged.
    pub sums: FxHashMap<(ThreadIx, Part), Sum>,
    /// For a span: the wait of its own thread that led to a step of another.
    pub own_waits: FxHashMap<(ThreadIx, Part), WaitKind>,
}

/// A thread that the walk has left, and when that thread's wait began.
#[derive(Clone, Copy)]
struct Waiter {
    thread: ThreadIx,
    since: Nanos,
}

struct Walk {
    path: Path,
    now: Nanos,
    thread: ThreadIx,
    /// The threads that wait for locks, by rising times.
    returns: Vec<Waiter>,
    /// The last thread that was left for its waker, until the walk meets a timer.
    waiter: Option<Waiter>,
    /// Since the last step.
    hops: usize,
    /// The wait in which it last left the thread of a span.
    own_wait: Option<WaitKind>,
    /// The calls that lie ahead of the walk, for a request in an event loop. The next is the last.
    calls: Vec<MatchedCall>,
    /// Its thread had other requests in hand too.
    is_inferred: bool,
}

#[derive(Clone, Default)]
struct RequestCalls {
    calls: Vec<MatchedCall>,
    is_inferred: bool,
}

pub fn path(analysis: &Analysis, context: &Context, subject: Subject) -> Result<Path, Error> {
    let mut found = Walk::new(subject).path;
    each_path(analysis, context, vec![(subject, ())], |path, ()| found = path)?;
    Ok(found)
}

/// The calls of the subjects that are requests. An event loop is woken for other requests too, so
/// there only the answers to a request's own calls are followed.
fn calls_of<'a>(
    analysis: &Analysis,
    context: &Context,
    subjects: impl Iterator<Item = &'a Subject>,
) -> Result<FxHashMap<(ThreadIx, Interval), RequestCalls>, Error> {
    let spans = subjects
        .filter(|subject| !matches!(subject.scope, Scope::Command | Scope::Thread | Scope::Wait));
    let mut calls =
        FxHashMap::from_iter(spans.map(|span| ((span.thread, span.time), RequestCalls::default())));
    if !calls.is_empty() {
        each_request(analysis.model, context, |request| {
            if let Some(own) = calls.get_mut(&(request.thread, request.time)) {
                own.calls.clone_from(&request.breakdown.matched_calls);
                own.is_inferred = request.breakdown.is_inferred;
            }
        })?;
    }
    Ok(calls)
}

/// Follows all in one reading, and hands each out with its tag.
pub fn each_path<Tag: Copy>(
    analysis: &Analysis,
    context: &Context,
    mut subjects: Vec<(Subject, Tag)>,
    mut take: impl FnMut(Path, Tag),
) -> Result<(), Error> {
    let recording = |of: &(Subject, Tag)| analysis.catalog.process_of(of.0.thread).recording;
    let calls = calls_of(analysis, context, subjects.iter().map(|(subject, _)| subject))?;
    let start_walk = |&(subject, tag): &(Subject, Tag)| {
        let RequestCalls { calls, is_inferred } =
            calls.get(&(subject.thread, subject.time)).cloned().unwrap_or_default();
        (Walk { calls, is_inferred, ..Walk::new(subject) }, tag)
    };
    subjects.sort_by_key(|of| (recording(of), of.0.time.end));
    for mut due in subjects.chunk_by(|one, other| recording(one) == recording(other)) {
        let start = due.iter().map(|of| of.0.time.start).min().unwrap_or_default();
        let all = Interval { start, end: due[due.len() - 1].0.time.end };
        let mut under_way = Vec::<(Walk, Tag)>::new();
        analysis.model.walk_backward((recording(&due[0]), all), |segment| {
            let (causes, new);
            causes = LazyCell::new(|| SegmentCauses::new(context, segment));
            (due, new) =
                due.split_at(due.partition_point(|of| of.0.time.end <= segment.time.start));
            let new = new.iter().map(start_walk);
            for (mut walk, tag) in std::mem::take(&mut under_way).into_iter().chain(new) {
                walk.lose(segment.time.end);
                walk.cross(&causes);
                match walk.now > walk.path.subject.time.start {
                    true => under_way.push((walk, tag)),
                    false => take(walk.finish(), tag),
                }
            }
        })?;
        under_way.extend(due.iter().map(start_walk));
        under_way.into_iter().for_each(|(walk, tag)| take(walk.finish(), tag));
    }
    Ok(())
}

impl Walk {
    fn new(subject: Subject) -> Self {
        let (steps, sums, own_waits, returns, waiter, hops, own_wait, calls) = Default::default();
        let (path, thread) = (Path { subject, steps, sums, own_waits }, subject.thread);
        let (now, is_inferred) = (subject.time.end, false);
        Self { path, now, thread, returns, waiter, hops, own_wait, calls, is_inferred }
    }

    fn finish(mut self) -> Path {
        self.lose(self.path.subject.time.start);
        self.path.steps.reverse();
        self.path
    }

    fn cross(&mut self, causes: &SegmentCauses) {
        let floor = self.path.subject.time.start.max(causes.timelines.segment.time.start);
        while self.now > floor {
            while let Some(waiter) = self.returns.pop_if(|waiter| waiter.since >= self.now) {
                (self.thread, self.waiter) = (waiter.thread, None);
            }
            let (now, is_own) = (self.now, self.returns.is_empty());
            if let Some(call) = self.calls.pop_if(|call| is_own && call.time.end >= now) {
                self.follow_call(causes, call);
                continue;
            }
            let next_call = self.calls.last().map_or(floor, |call| call.time.end);
            self.advance(causes, floor.max(self.returns.last().map_or(next_call, |of| of.since)));
        }
    }

    /// Changes to the server that answered, if that woke the thread and was recorded.
    fn follow_call(
        &mut self,
        causes: &SegmentCauses,
        MatchedCall { time, sender, receiver }: MatchedCall,
    ) {
        let timelines = &causes.timelines;
        let mut earlier = timelines.before(receiver, time.end).take(MAX_HOPS);
        let Some(at) =
            earlier.find(|&at| timelines.traits(at).is_some()).filter(|_| time.start < self.now)
        else {
            return;
        };
        let wait = timelines.wait(at);
        let is_by_answer = wait.ready.0.abs_diff(time.end.0) <= MAX_WAKE_DELAY.0;
        self.thread = receiver;
        match causes.awaited(at, time.end) {
            Awaited::Waker(server)
                if is_by_answer && !timelines.context.is_in_one_process(wait, server) =>
            {
                self.own_wait = Some(wait.kind());
                self.returns.push(Waiter { thread: sender, since: time.start });
                return self.hop(server);
            }
            Awaited::End { actor, .. } if is_by_answer => {
                self.step(time.start, Part::Blocked(wait.kind(), actor))
            }
            _ => self.step(time.start, Part::Blocked(wait.kind(), None)),
        }
        self.thread = sender;
    }

    /// Takes one step, no further back than `limit`, or changes to another thread.
    fn advance(&mut self, causes: &SegmentCauses, limit: Nanos) {
        let (doing, since) = causes.timelines.doing(self.thread, self.now);
        let since = since.max(limit);
        match doing {
            Doing::Running => self.step(since, Part::OnCpu),
            Doing::Runnable(at) => {
                let (wait, middle) = (causes.timelines.wait(at), since.0.midpoint(self.now.0) + 1);
                let is_contended = self.now - since >= MIN_DELAY && !wait.is_throttled;
                let rival = is_contended.then(|| causes.rival(wait, Nanos(middle))).flatten();
                self.step(since, Part::Runnable(wait.kind(), rival));
            }
            Doing::Lost => self.lose(since),
            Doing::Unborn => match causes.timelines.context.catalog.threads[self.thread].creator {
                Some(creator) if self.hops < MAX_HOPS => self.hop(creator),
                _ if self.thread == self.anchor() => self.lose(limit),
                // Its waker came from nowhere, so the rest of the wait stays the waiter's.
                _ => (self.thread, self.hops) = (self.anchor(), MAX_HOPS),
            },
            Doing::Blocked(at) => self.follow(causes, at, since),
        }
    }

    fn follow(&mut self, causes: &SegmentCauses, at: WaitIx, since: Nanos) {
        let (kind, thread) = (causes.timelines.wait(at).kind(), self.thread);
        // The end of a process sets the time of all that follows, whatever its threads waited for.
        let is_ending = self.returns.is_empty()
            && (self.path.subject.scope == Scope::Command || thread != self.path.subject.thread);
        let awaited = match causes.timelines.wait(at).actor {
            Some(Actor::Thread(killer))
                if is_ending && causes.is_killed(at) && !is_cut_off(causes, at, killer) =>
            {
                Awaited::Waker(killer)
            }
            _ => abandoned_child(causes, at, self.now)
                .unwrap_or_else(|| causes.awaited(at, self.now)),
        };
        let is_own = self.path.subject.scope == Scope::Span && self.returns.is_empty();
        if is_own {
            self.own_wait = Some(kind);
        }
        let timelines = &causes.timelines;
        let is_in_loop = is_own
            && self.is_inferred
            && timelines
                .traits(at)
                .is_some_and(|of| matches!(of.reason, ReasonIx::POLL | ReasonIx::IDLE));
        match awaited {
            _ if self.hops >= MAX_HOPS => self.step(since, Part::Blocked(kind, None)),
            // No call of this request was matched with that message, so it may be another's.
            Awaited::Waker(waker)
                if is_in_loop
                    && !timelines.context.is_in_one_process(timelines.wait(at), waker) =>
            {
                self.step(since, Part::Blocked(kind, None));
            }
            Awaited::Waker(waker) if is_own => {
                let next_call = self.calls.last().map_or(Nanos::ZERO, |call| call.time.end);
                self.returns.push(Waiter {
                    thread,
                    since: causes.timelines.stall(at).start.max(next_call),
                });
                self.hop(waker);
            }
            Awaited::Waker(waker) => {
                self.waiter = Some(Waiter { thread, since: causes.timelines.stall(at).start });
                self.hop(waker);
            }
            // A deadlock leads back to a thread that the walk has left.
            Awaited::Holder { thread: holder, since: taken, .. }
                if holder == thread || self.returns.iter().any(|of| of.thread == holder) =>
            {
                self.step(since.max(taken), Part::Blocked(kind, None));
            }
            Awaited::Holder { thread: holder, since: taken, .. } => {
                let outer = self.returns.last().map_or(Nanos::ZERO, |outer| outer.since);
                self.returns.push(Waiter { thread, since: taken.max(outer) });
                self.hop(holder);
            }
            Awaited::End { actor, since: taken, .. } => {
                let waiter = self.waiter.take_if(|_| causes.timelines.has_timed_out(at));
                match waiter.filter(|of| (since..self.now).contains(&of.since) && ticks(causes, at))
                {
                    // The waiter only had to catch the next tick, as when it joins a poller.
                    Some(waiter) => {
                        self.step(waiter.since, Part::Blocked(kind, actor));
                        self.thread = waiter.thread;
                    }
                    None => self.step(since.max(taken), Part::Blocked(kind, actor)),
                }
            }
        }
    }

    /// The thread that the walk goes back to where it loses the trail.
    fn anchor(&self) -> ThreadIx {
        self.returns.last().map_or(self.path.subject.thread, |waiter| waiter.thread)
    }

    fn hop(&mut self, thread: ThreadIx) {
        (self.thread, self.hops) = (thread, self.hops + 1);
    }

    fn lose(&mut self, since: Nanos) {
        if since < self.now {
            self.step(since.max(self.path.subject.time.start), Part::Unknown);
            (self.thread, self.waiter) = (self.anchor(), None);
        }
    }

    fn step(&mut self, since: Nanos, part: Part) {
        let (time, thread) =
            (Interval { start: since.min(self.now - Nanos(1)), end: self.now }, self.thread);
        (self.now, self.hops) = (time.start, 0);
        if let Some(own) = self.own_wait.filter(|_| thread != self.path.subject.thread) {
            self.path.own_waits.insert((thread, part), own);
        }
        let (steps, sum) =
            (&mut self.path.steps, self.path.sums.entry((thread, part)).or_default());
        match steps
            .last_mut()
            .filter(|last| (last.thread, last.part, last.count) == (thread, part, 1))
        {
            Some(last) => {
                *last = Step::new(Interval { end: last.time.end, ..time }, thread, part);
                *sum += Sum { time: time.length(), count: 0, max: last.own };
            }
            None => {
                sum.add(time.length());
                steps.push(Step::new(time, thread, part));
            }
        }
        if steps.len() > MAX_STEPS {
            let bar = Nanos(self.path.subject.time.length().0 / (MAX_STEPS as u64 / 8) + 1);
            *steps = merge_small(steps, bar, bar);
        }
    }
}

/// The wait was long, and a deadline made the killer end it. So it is what took the time.
fn is_cut_off(causes: &SegmentCauses, at: WaitIx, killer: ThreadIx) -> bool {
    let (timelines, wait) = (&causes.timelines, causes.timelines.wait(at));
    let last_wait = timelines
        .before(killer, wait.ready)
        .take(MAX_HOPS)
        .find(|&own| timelines.traits(own).is_some());
    timelines.context.catalog.process_of(wait.thread).killed_at.is_some()
        && timelines.stall(at).length() >= MIN_CUT_OFF
        && timelines.traits(at).is_some_and(|traits| !traits.is_for_work)
        && last_wait.is_some_and(|own| may_have_timed_out(timelines.wait(own)))
}

/// A long wait for a child that ran into a deadline, for which the child was killed. The child may
/// be gone before its parent waits again, and then no wake-up leads to it.
fn abandoned_child(causes: &SegmentCauses, at: WaitIx, time: Nanos) -> Option<Awaited> {
    let (timelines, wait) = (&causes.timelines, causes.timelines.wait(at));
    let is_given_up = may_have_timed_out(wait)
        && wait.blocked().length() >= MIN_CUT_OFF
        && timelines.traits(at)?.reason == ReasonIx::CHILD;
    let was_killed = |child: &Awaited| {
        matches!(*child, Awaited::Holder { thread, .. }
            if timelines.context.catalog.process_of(thread).killed_at.is_some())
    };
    is_given_up.then(|| causes.blocker(at, time, None))?.filter(was_killed)
}

/// The thread's last few blocked waits were timeouts like this one.
fn ticks(causes: &SegmentCauses, at: WaitIx) -> bool {
    let (timelines, wait) = (&causes.timelines, causes.timelines.wait(at));
    let length = wait.blocked().length().0;
    let earlier = timelines.before(wait.thread, wait.start).take(MAX_HOPS);
    let blocked = earlier.filter(|&other| timelines.traits(other).is_some()).take(TICKS);
    let is_tick = |&other: &WaitIx| {
        timelines.has_timed_out(other)
            && timelines.are_alike(at, other)
            && timelines.wait(other).blocked().length().0.abs_diff(length) <= length / 4
    };
    blocked.filter(is_tick).count() == TICKS
}

impl Path {
    /// What the outputs of stacks are made from. The filters on waits apply.
    pub fn profile(&self, analysis: &Analysis) -> Profile {
        let (mut profile, mut sums) = (Profile::default(), Vec::from_iter(&self.sums));
        sums.sort_unstable_by_key(|&(key, _)| key);
        for (&(thread, part), &sum) in sums {
            let whole = Sums { whole: sum, ..Sums::default() };
            let (kind, sums) = match part {
                Part::Blocked(kind, _) => (kind, Sums { blocked: sum, ..whole }),
                Part::Runnable(kind, _) => (kind, Sums { runnable: sum, ..whole }),
                _ if analysis.filter.wants_only_waits() => continue,
                Part::OnCpu | Part::Unknown => {
                    let activity =
                        if part == Part::OnCpu { Activity::Running } else { Activity::Lost };
                    let marker = [activity.marker(None)];
                    if analysis.selection.admits_frames(analysis.stacks, None, &marker) {
                        profile.add(Key::bare(thread, activity, None), whole);
                    }
                    continue;
                }
            };
            profile.add_waits(&analysis.selection, Key::of_wait(thread, kind, None), kind, sums);
        }
        profile
    }
}
