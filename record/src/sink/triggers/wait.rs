//! One blocked wait with its timed retries, and the purpose that its stack and its socket give it.

use std::rc::Rc;

use offtrace_format::{Nanos, Object, Pid, SiteId, State, Tid, Waker};
use offtrace_reasons::{Attempt, MAX_RETRY_RUN, Purpose, ReasonIx, WakeSource};

use super::places::{Traits, UserStack};
use super::sockets::{End, Sockets};

const MAX_LEFT_OVER: Nanos = Nanos::from_millis(4);

/// What a long wait is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    Stall,
    /// It was a stall if the thread goes back to where it gets its work.
    PossibleStall,
    Idle,
}

#[derive(Clone, Debug)]
pub struct Wait {
    /// When the first try began, and when the last.
    pub since: Nanos,
    pub began: Nanos,
    pub tries: u32,
    /// How long the thread has run between its tries.
    pub ran: Nanos,
    /// It was under way when the thread was first seen, or seen again after a loss.
    pub is_cut: bool,
    /// It lies inside a marked span.
    pub is_in_span: bool,
    pub state: State,
    pub traits: Option<Rc<Traits>>,
    pub site: Option<SiteId>,
    pub object: Option<Object>,
    /// The only socket of its `poll`.
    pub socket: Option<u64>,
    pub holder: Option<Tid>,
    pub wakeup: Option<(Nanos, Waker)>,
    /// When it ended, put off by the time that the thread has been preempted since.
    pub ended: Option<Nanos>,
    pub judgement: Option<Judgement>,
}

impl Wait {
    pub fn new(time: Nanos, state: State) -> Self {
        let (traits, site, object, socket, holder, wakeup, ended, judgement) = Default::default();
        let (since, began, tries, is_cut, is_in_span) = (time, time, 1, false, false);
        Self {
            since,
            began,
            tries,
            ran: Nanos::ZERO,
            is_cut,
            is_in_span,
            state,
            traits,
            site,
            object,
            socket,
            holder,
            wakeup,
            ended,
            judgement,
        }
    }

    pub fn place(&self) -> Option<&Rc<UserStack>> {
        self.traits.as_ref().map(|traits| &traits.place)
    }

    pub fn is_at(&self, place: &Rc<UserStack>) -> bool {
        self.place().is_some_and(|own| Rc::ptr_eq(own, place))
    }

    pub fn blocked_until(&self, now: Nanos) -> Nanos {
        self.wakeup.map(|(time, _)| time).or(self.ended).unwrap_or(now)
    }

    /// Something other than a timer ended it. `perf` shows a timer as a hardware interrupt.
    pub fn was_woken(&self) -> bool {
        self.wakeup.is_some_and(|(_, waker)| !matches!(waker, Waker::Timer | Waker::HardInterrupt))
    }

    #[inline]
    pub fn is_retried_by(&self, next: &Self) -> bool {
        let (Some(own), Some(other), Some(ended)) = (&self.traits, &next.traits, self.ended) else {
            return false;
        };
        let woken_by = match self.wakeup {
            Some((_, Waker::Timer)) => WakeSource::Timer,
            Some((_, Waker::HardInterrupt)) => WakeSource::HardInterrupt,
            Some(_) => WakeSource::Other,
            // Nothing but its timer ends a sleep.
            None if own.reason == ReasonIx::SLEEP => WakeSource::Timer,
            None => WakeSource::Unrecorded,
        };
        let attempt = Attempt { reason: own.reason, woken_by, is_retry: self.tries > 1 };
        // An interrupt or a hypervisor can draw one run out, and a dump that is missed for that cannot
        // be had later. So the time that earlier runs have left over is allowed to this one.
        let left_over = Nanos(MAX_RETRY_RUN.0 * u64::from(self.tries - 1)) - self.ran;
        let ran = next.since - ended - left_over.min(MAX_LEFT_OVER);
        attempt.is_retried(other.reason, ran, Rc::ptr_eq(&own.place, &other.place))
    }

    /// `None` while its stack or its socket is not known.
    #[inline]
    pub fn purpose(&self, pid: Pid, sockets: &Sockets) -> Option<Purpose> {
        let Some(traits) = &self.traits else {
            // A wait with a stack is told so by it.
            return (self.state == State::UNINTERRUPTIBLE && self.ended.is_some())
                .then_some(Purpose::Forced);
        };
        let is_on_a_socket = self.socket.is_some() || traits.reason == ReasonIx::NETWORK;
        Some(match traits.purpose {
            Purpose::Message if is_on_a_socket => match self.end(&traits.place, pid, sockets)? {
                End::Server | End::Listener => Purpose::Work,
                End::Client => Purpose::Answer,
                End::Other => Purpose::Message,
            },
            // A trigger does not ask who should have made room.
            Purpose::Send => Purpose::Forced,
            purpose => purpose,
        })
    }

    /// A descriptor's number can have passed to another socket since it was last read.
    fn end(&self, place: &UserStack, pid: Pid, sockets: &Sockets) -> Option<End> {
        let (inode, read_at) = match (self.socket, self.object) {
            (Some(inode), _) => (Some(inode), Some(self.began)),
            (None, Some(Object::Descriptor(number))) => sockets.inode(pid, number).unzip(),
            // PostgreSQL waits for its sockets in epoll.
            _ => return Some(place.end.get().unwrap_or(End::Other)),
        };
        let end = inode.and_then(|inode| sockets.end(inode));
        if end.is_some() && read_at >= Some(self.since) {
            place.end.set(end);
        }
        place.likely_end.set(end.or(place.likely_end.get()));
        place.end.get().or(place.likely_end.get().filter(|_| self.ended.is_some()))
    }
}
