//! All that one segment tells about who waited for whom.

use std::cell::OnceCell;

use offtrace_format::{Nanos, Relation};

use super::context::Context;
use super::cpus::Cpus;
use super::dependencies::{Dependencies, Dependency, is_between_equal_readings};
use super::locks::{Locks, Tenure, is_ended_by_fatal_signal};
use super::timelines::{Timelines, WaitIx};
use super::wakeups::Ending;
use crate::base::ids::ThreadIx;
use crate::compute::why::step::Head;
use crate::ingest::clues::{Quota, during};
use crate::ingest::slice::{Actor, Wait};
use crate::model::segment::Segment;
use crate::stacks::classify::roles::Role;

/// What a blocked thread was waiting for.
#[derive(Clone, Copy, Debug)]
pub enum Awaited {
    Waker(ThreadIx),
    /// It holds the lock, or is the child or the other end of a wait that never ends.
    Holder {
        thread: ThreadIx,
        is_seen: bool,
        since: Nanos,
    },
    /// No recorded thread, from this time on. The actor is a thread outside the recording.
    End {
        head: Head,
        actor: Option<Actor>,
        is_seen: bool,
        since: Nanos,
    },
}

pub struct SegmentCauses<'a> {
    pub timelines: Timelines<'a>,
    locks: OnceCell<Locks>,
    cpus: OnceCell<Cpus>,
    dependencies: OnceCell<Dependencies>,
}

impl<'a> SegmentCauses<'a> {
    pub fn new(context: &'a Context<'a>, segment: &'a Segment) -> Self {
        let timelines = Timelines::new(context, segment);
        Self {
            timelines,
            locks: OnceCell::new(),
            cpus: OnceCell::new(),
            dependencies: OnceCell::new(),
        }
    }

    pub fn awaited(&self, at: WaitIx, time: Nanos) -> Awaited {
        let timelines = &self.timelines;
        let (last, tenure) = (timelines.last_retry(at), self.tenure(at, time));
        let is_read = tenure.is_some() && is_between_equal_readings(timelines, at, time);
        if let Some(awaited) =
            (is_read || self.never_ends(last)).then(|| self.blocker(at, time, tenure)).flatten()
        {
            return awaited;
        }
        let since = tenure.map_or(Nanos::ZERO, |tenure| tenure.since);
        let end = |head, actor, is_seen| Awaited::End { head, actor, is_seen, since };
        let ending = timelines
            .context
            .graph
            .link(timelines.wait(at), timelines.wait(last))
            .map(|link| link.ending);
        match (tenure.and_then(|of| Some((of.holder?, of.is_seen))), ending) {
            (Some((Actor::Thread(thread), is_seen)), _) => {
                Awaited::Holder { thread, is_seen, since }
            }
            (Some((actor, is_seen)), _) => end(Head::Outside(None), Some(actor), is_seen),
            _ if tenure.is_some() && self.never_ends(last) => end(Head::StillWaiting, None, false),
            _ if self.is_killed(last) => end(Head::StillWaiting, None, false),
            // Its timeout says nothing about who held the lock.
            (None, Some(Ending::Head(Head::Timer))) if tenure.is_some() => {
                end(Head::NoWakeup, None, false)
            }
            (None, Some(Ending::Thread(waker))) => Awaited::Waker(waker),
            (None, Some(Ending::Head(head @ Head::Outside(_)))) => {
                end(head, timelines.wait(last).actor, false)
            }
            (None, Some(Ending::Head(head))) => end(head, None, false),
            (None, None) => end(Head::NoWakeup, None, false),
        }
    }

    /// Who could end a wait that nobody did. A mutex is read more often for its tenures, and those
    /// count. A file lock can have outlived the process that its tenure names.
    pub fn blocker(&self, at: WaitIx, time: Nanos, tenure: Option<Tenure>) -> Option<Awaited> {
        let (timelines, dependency) = (&self.timelines, self.dependency(at, time)?);
        let is_lock = dependency.relation.is_lock();
        let is_held = tenure.is_some_and(|tenure| tenure.holder.is_some());
        let is_abandoned = dependency.parties.iter().any(|party| party.is_gone);
        if is_held
            && !matches!(dependency.relation, Relation::FILE_LOCK | Relation::DATABASE_LOCK)
            && !is_abandoned
        {
            return None;
        }
        let waiter = Actor::Thread(timelines.wait(at).thread);
        let is_seen = is_lock || dependency.is_exclusive && dependency.parties.len() == 1;
        let since =
            timelines.stall(at).start.max(tenure.map_or(Nanos::ZERO, |tenure| tenure.since));
        Some(match self.dependencies().next(timelines, waiter, &dependency, time) {
            Some(Actor::Thread(thread)) => Awaited::Holder { thread, is_seen, since },
            actor @ Some(_) => Awaited::End { head: Head::Outside(None), actor, is_seen, since },
            None => Awaited::End { head: Head::StillWaiting, actor: None, is_seen: false, since },
        })
    }

    pub fn dependency(&self, at: WaitIx, time: Nanos) -> Option<Dependency> {
        self.dependencies().of(&self.timelines, at, time)
    }

    pub fn dependencies(&self) -> &Dependencies {
        self.dependencies.get_or_init(|| Dependencies::new(&self.timelines))
    }

    /// `None` unless the wait is for a lock.
    pub fn tenure(&self, at: WaitIx, time: Nanos) -> Option<Tenure> {
        self.timelines.traits(at).filter(|traits| traits.role == Role::Exclusion)?;
        self.locks().tenure(&self.timelines, at, time)
    }

    /// It lasts until the recording ends, or until its process is killed.
    #[inline]
    pub fn never_ends(&self, at: WaitIx) -> bool {
        let (timelines, wait) = (&self.timelines, self.timelines.wait(at));
        let end = || timelines.context.catalog.recording_of(wait.thread).analyzed().end;
        match wait.is_cut_at_end {
            true if is_ended_by_fatal_signal(timelines, at) => true,
            true => wait.end >= end() && (wait.actor.is_none() || timelines.has_timed_out(at)),
            false => self.is_killed(at),
        }
    }

    /// As far as this segment can tell, it never ends.
    pub fn outlasts_segment(&self, at: WaitIx) -> bool {
        self.locks().outlasts_segment(&self.timelines, at)
    }

    #[inline]
    pub fn is_killed(&self, at: WaitIx) -> bool {
        is_ended_by_fatal_signal(&self.timelines, at)
            || self.timelines.is_final(at) && self.locks().is_killed(&self.timelines, at)
    }

    pub fn rival(&self, wait: &Wait, time: Nanos) -> Option<Actor> {
        self.cpus.get_or_init(|| Cpus::new(self.timelines.segment)).rival(wait, time)
    }

    pub fn quota(&self, wait: &Wait, time: Nanos) -> Option<&'a Quota> {
        let mut throttles = during(&self.timelines.segment.clues.throttles, wait).iter();
        throttles
            .find(|clue| clue.fact.since < time && time <= clue.time)
            .map(|clue| &clue.fact.quota)
    }

    fn locks(&self) -> &Locks {
        self.locks.get_or_init(|| Locks::new(&self.timelines))
    }
}
