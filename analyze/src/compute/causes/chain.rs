//! Follows one instant of a wait from thread to thread, to the head of its chain.

use offtrace_format::{Nanos, State};

use super::segment_causes::{Awaited, SegmentCauses};
use super::timelines::{Doing, WaitIx};
use crate::base::ids::{SocketIx, ThreadIx};
use crate::compute::why::step::Head;
use crate::ingest::clues::Quota;
use crate::ingest::slice::{Actor, Cause, Object, Wait, WaitKind};
use crate::stacks::classify::reasons::ReasonIx;

const MAX_HOPS: usize = 64;
const MAX_BETWEEN: usize = 3;
/// A preemption's stack says what the thread ran, if it came this soon after.
const MAX_STACK_DISTANCE: Nanos = Nanos::from_millis(20);
/// The recorder reads a running interpreter every 50 ms, and samples a CPU every 20 ms by default.
const MAX_READING_DISTANCE: Nanos = Nanos::from_millis(60);

/// One thread's wait, as a chain meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub thread: ThreadIx,
    pub kind: WaitKind,
    pub object: Option<Object>,
    pub socket: Option<SocketIx>,
}

/// What the last thread of a chain was doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    /// With a nearby preemption, whose stack shows where.
    Running(ThreadIx, Option<WaitKind>),
    /// It could run, and this one had its CPU.
    Runnable(Link, Option<Actor>),
    Throttled(Link, Box<Quota>),
    /// It waited for no recorded thread. The actor is one outside the recording.
    Blocked(Link, Head, Option<Actor>),
    /// These wait for each other's locks, each for that of the next.
    Cycle(Vec<Link>),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Chain {
    /// The wait that was asked about, unless the thread was running.
    pub first: Option<Link>,
    /// The thread that it waited for.
    pub next: Option<ThreadIx>,
    /// The wait that this one was blocked in, if the chain goes on beyond it.
    pub next_wait: Option<WaitKind>,
    /// The first few blocked waits between `first` and the root.
    pub between: Vec<Link>,
    /// The connection that the root's thread serves, if it holds up another thread of its program.
    pub client: Option<SocketIx>,
    /// Its lock named that thread as the owner.
    pub is_seen: bool,
    pub root: Root,
}

pub fn chain(causes: &SegmentCauses, mut thread: ThreadIx, time: Nanos) -> Chain {
    let timelines = &causes.timelines;
    let mut chain = Chain {
        first: None,
        next: None,
        next_wait: None,
        between: Vec::new(),
        client: None,
        is_seen: false,
        root: Root::Unknown,
    };
    // Each blocked wait so far, and whether its lock named the next.
    let mut blocked = Vec::<(WaitIx, bool)>::new();
    for _ in 0..MAX_HOPS {
        let (next, is_seen) = match timelines.doing(thread, time).0 {
            Doing::Lost => break,
            Doing::Unborn => match timelines.context.catalog.threads[thread].creator {
                Some(creator) => (creator, false),
                None => break,
            },
            Doing::Running => {
                chain.root = Root::Running(
                    thread,
                    seen_running(causes, thread, time)
                        .or_else(|| nearby_preemption(causes, thread, time)),
                );
                break;
            }
            Doing::Runnable(at) => {
                let (wait, link) = (timelines.wait(at), link(causes, at));
                chain.first.get_or_insert(link);
                chain.root = match causes.quota(wait, time) {
                    Some(quota) => Root::Throttled(link, quota.clone().into()),
                    None => Root::Runnable(link, causes.rival(wait, time)),
                };
                break;
            }
            Doing::Blocked(at) => {
                if let Some(start) = blocked.iter().position(|&(earlier, _)| earlier == at) {
                    // Wakers cannot wait for each other, so any other cycle is of missing records,
                    // or of owners that were read at different moments.
                    let is_stuck = |at| causes.outlasts_segment(timelines.last_retry(at));
                    if blocked[start..].iter().all(|&(at, is_seen)| is_seen && is_stuck(at)) {
                        let links = blocked[start..].iter().map(|&(at, _)| link(causes, at));
                        chain.root = Root::Cycle(links.collect());
                    }
                    break;
                }
                chain.first.get_or_insert_with(|| link(causes, at));
                let (next, is_seen) = match causes.awaited(at, time) {
                    Awaited::Waker(waker) => (waker, false),
                    Awaited::Holder { thread, is_seen, .. } => (thread, is_seen),
                    Awaited::End { head, actor, is_seen, .. } => {
                        chain.is_seen |= is_seen && blocked.is_empty();
                        chain.root = Root::Blocked(link(causes, at), head, actor);
                        break;
                    }
                };
                if blocked.len() == 1 {
                    chain.next_wait = Some(timelines.wait(at).kind());
                }
                if (1..=MAX_BETWEEN).contains(&blocked.len()) {
                    chain.between.push(link(causes, at));
                }
                blocked.push((at, is_seen));
                (next, is_seen)
            }
        };
        if chain.next.is_none() {
            (chain.next, chain.is_seen) = (Some(next), is_seen);
        }
        thread = next;
    }
    let catalog = timelines.context.catalog;
    let program = |thread| catalog.process_name(catalog.process_of(thread));
    if chain.next.is_some()
        && chain.first.is_some_and(|first| program(first.thread) == program(thread))
    {
        chain.client = only_client(causes, thread, time);
    }
    chain
}

/// The one connection that the thread has lately waited on for requests.
fn only_client(causes: &SegmentCauses, thread: ThreadIx, time: Nanos) -> Option<SocketIx> {
    let (timelines, catalog) = (&causes.timelines, causes.timelines.context.catalog);
    let is_on_a_socket = |&at: &WaitIx| {
        timelines.traits(at).is_some_and(|of| {
            matches!(of.reason, ReasonIx::NETWORK | ReasonIx::POLL | ReasonIx::IDLE)
        })
    };
    let sockets = timelines
        .before(thread, time)
        .take(MAX_HOPS)
        .filter(is_on_a_socket)
        .filter_map(|at| link(causes, at).socket);
    let mut served =
        sockets.filter(|&socket| catalog.sockets.get(socket).is_server).take(MAX_BETWEEN);
    served.next().filter(|&last| served.all(|earlier| earlier == last))
}

pub fn link(causes: &SegmentCauses, at: WaitIx) -> Link {
    let timelines = &causes.timelines;
    let (segment, catalog) = (timelines.segment, timelines.context.catalog);
    let (wait, last) = (timelines.wait(at), timelines.wait(timelines.last_retry(at)));
    let (object, socket) = (segment.object(wait, catalog), segment.socket(last, catalog));
    Link { thread: wait.thread, kind: wait.kind(), object, socket }
}

/// Where the thread was next seen running, unless the thread blocked before that.
fn seen_running(causes: &SegmentCauses, thread: ThreadIx, time: Nanos) -> Option<WaitKind> {
    let timelines = &causes.timelines;
    let clues = &timelines.segment.clues.running;
    let next =
        clues.get(clues.partition_point(|clue| (clue.thread, clue.time) < (thread, time)))?;
    if next.thread != thread || next.time > time + MAX_READING_DISTANCE {
        return None;
    }
    let waits = timelines.before(thread, next.time).map(|at| timelines.wait(at));
    let mut between = waits.take(MAX_HOPS).take_while(|wait| wait.start >= time);
    between.all(|wait| wait.cause == Cause::Preempted).then_some(WaitKind {
        cause: Cause::Preempted,
        state: State::RUNNABLE,
        stack: Some(next.fact),
        is_estimated: false,
        is_throttled: false,
    })
}

/// The thread's next wait, if that is a preemption with a stack of its own.
fn nearby_preemption(causes: &SegmentCauses, thread: ThreadIx, time: Nanos) -> Option<WaitKind> {
    let timelines = &causes.timelines;
    let waits = timelines.before(thread, time + MAX_STACK_DISTANCE).map(|at| timelines.wait(at));
    let next = waits.take(MAX_HOPS).take_while(|wait| wait.start >= time).last();
    next.map(Wait::kind).filter(|it| it.cause == Cause::Preempted && !it.is_estimated)
}
