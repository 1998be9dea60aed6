//! One blocked wait with its timed retries, and the sort that its stack and its socket give it.

use std::rc::Rc;

use offtrace_format::{Nanos, Object, Pid, SiteId, State, Tid, Waker};
use offtrace_reasons::{Intent, Poll, ReasonIx, Role};

use super::places::{Place, Traits};
use super::sockets::{End, Sockets};

/// A thread that runs for longer between two waits has done more than try again.
const MAX_RETRY_RUN: Nanos = Nanos(200_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    /// Surely for work: a known idle place, `accept`, an event loop's poll or a server's socket.
    Work,
    /// For a lock, which may be where a pool's threads queue.
    Lock,
    /// For a disk, for memory, or for room to send.
    Forced,
    /// On a client's socket.
    Answer,
    Sleep,
    /// For work or for an answer. Only the thread's habits tell which.
    Message,
    /// Background work slows itself down.
    Pace,
}

/// What a long wait is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    Stall,
    /// It was a stall if the thread goes back to where it gets its work.
    Suspect,
    Idle,
}

#[derive(Clone, Debug)]
pub struct Wait {
    /// When the first try began, and when the last.
    pub since: Nanos,
    pub began: Nanos,
    pub tries: u32,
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

    pub fn place(&self) -> Option<&Rc<Place>> {
        self.traits.as_ref().map(|traits| &traits.place)
    }

    pub fn is_at(&self, place: &Rc<Place>) -> bool {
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
        use ReasonIx as R;
        let (Some(own), Some(other), Some(ended)) = (&self.traits, &next.traits, self.ended) else {
            return false;
        };
        let has_timed_out = match self.wakeup {
            Some((_, Waker::Timer)) => true,
            Some((_, Waker::HardInterrupt)) => {
                matches!(own.reason, R::LOCK | R::GIL | R::CONDITION | R::SLEEP | R::POLL)
            }
            Some(_) => false,
            None => self.tries > 1 || own.reason == R::SLEEP,
        };
        has_timed_out
            && next.since - ended <= MAX_RETRY_RUN
            && (Rc::ptr_eq(&own.place, &other.place) || [own.reason, other.reason] == [R::GIL; 2])
    }

    /// `None` while its stack or its socket is not known.
    #[inline]
    pub fn sort(&self, pid: Pid, sockets: &Sockets) -> Option<Sort> {
        let Some(traits) = &self.traits else {
            // A wait with a stack is told so by it.
            return (self.state == State::UNINTERRUPTIBLE && self.ended.is_some())
                .then_some(Sort::Forced);
        };
        Some(match (traits.role, traits.intent) {
            (Role::Idle, _) => Sort::Work,
            (Role::Forced, _) | (_, Some(Intent::Send)) => Sort::Forced,
            (_, Some(Intent::Semaphore)) => Sort::Message,
            (Role::Exclusion, _) => Sort::Lock,
            (_, Some(Intent::Pace)) => Sort::Pace,
            (Role::Sleep, _) => Sort::Sleep,
            _ if traits.poll == Some(Poll::Loop) => Sort::Work,
            _ if self.socket.is_none() && traits.reason != ReasonIx::NETWORK => Sort::Message,
            _ => match self.end(&traits.place, pid, sockets)? {
                End::Server => Sort::Work,
                End::Client => Sort::Answer,
                End::Other => Sort::Message,
            },
        })
    }

    /// A descriptor's number can have passed to another socket since it was last read.
    fn end(&self, place: &Place, pid: Pid, sockets: &Sockets) -> Option<End> {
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
