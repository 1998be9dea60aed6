//! All that one segment tells about who waited for whom.

use std::cell::OnceCell;

use offtrace_format::Nanos;

use super::context::Context;
use super::cpus::Cpus;
use super::locks::{Locks, Tenure};
use super::timelines::{Timelines, WaitIx};
use crate::base::ids::ThreadIx;
use crate::compute::why::graph::Ending;
use crate::compute::why::step::Head;
use crate::ingest::clues::{Quota, during};
use crate::ingest::slice::{Actor, Wait};
use crate::model::segment::Segment;
use crate::stacks::classify::roles::Role;

/// What a blocked thread was waiting for.
#[derive(Clone, Copy, Debug)]
pub enum Awaited {
    Waker(ThreadIx),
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

pub struct Scene<'a> {
    pub timelines: Timelines<'a>,
    locks: OnceCell<Locks>,
    cpus: OnceCell<Cpus>,
}

impl<'a> Scene<'a> {
    pub fn new(context: &'a Context<'a>, segment: &'a Segment) -> Self {
        let timelines = Timelines::new(context, segment);
        Self { timelines, locks: OnceCell::new(), cpus: OnceCell::new() }
    }

    pub fn awaited(&self, at: WaitIx, time: Nanos) -> Awaited {
        let timelines = &self.timelines;
        let (last, tenure) = (timelines.last_retry(at), self.tenure(at, time));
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
            true => wait.end >= end() && (wait.actor.is_none() || timelines.has_timed_out(at)),
            false => self.is_killed(at),
        }
    }

    #[inline]
    pub fn is_killed(&self, at: WaitIx) -> bool {
        self.timelines.is_final(at) && self.locks().is_killed(&self.timelines, at)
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
