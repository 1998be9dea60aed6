//! Follows one instant of a wait from thread to thread, to the head of its chain.

use offtrace_format::{Nanos, State};

use super::scene::{Awaited, Scene};
use super::timelines::{Doing, WaitIx};
use crate::base::ids::{SocketIx, ThreadIx};
use crate::compute::why::step::Head;
use crate::ingest::clues::Quota;
use crate::ingest::slice::{Actor, Cause, Object, Wait, WaitKind};

const MAX_HOPS: usize = 64;
/// A preemption's stack says what the thread ran, if it came this soon after.
const MAX_STACK_DISTANCE: Nanos = Nanos::from_millis(20);
/// The recorder reads a running interpreter every 50 ms.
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
    /// Its lock named that thread as the owner.
    pub is_seen: bool,
    pub root: Root,
}

pub fn chain(scene: &Scene, mut thread: ThreadIx, time: Nanos) -> Chain {
    let timelines = &scene.timelines;
    let mut chain = Chain { first: None, next: None, is_seen: false, root: Root::Unknown };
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
                    seen_running(scene, thread, time)
                        .or_else(|| nearby_preemption(scene, thread, time)),
                );
                break;
            }
            Doing::Runnable(at) => {
                let (wait, link) = (timelines.wait(at), link(scene, at));
                chain.first.get_or_insert(link);
                chain.root = match scene.quota(wait, time) {
                    Some(quota) => Root::Throttled(link, quota.clone().into()),
                    None => Root::Runnable(link, scene.rival(wait, time)),
                };
                break;
            }
            Doing::Blocked(at) => {
                if let Some(start) = blocked.iter().position(|&(earlier, _)| earlier == at) {
                    // Wakers cannot wait for each other, so any other cycle is of missing records.
                    if blocked[start..].iter().all(|&(_, is_seen)| is_seen) {
                        let links = blocked[start..].iter().map(|&(at, _)| link(scene, at));
                        chain.root = Root::Cycle(links.collect());
                    }
                    break;
                }
                chain.first.get_or_insert_with(|| link(scene, at));
                let (next, is_seen) = match scene.awaited(at, time) {
                    Awaited::Waker(waker) => (waker, false),
                    Awaited::Holder { thread, is_seen, .. } => (thread, is_seen),
                    Awaited::End { head, actor, is_seen, .. } => {
                        chain.is_seen |= is_seen && blocked.is_empty();
                        chain.root = Root::Blocked(link(scene, at), head, actor);
                        break;
                    }
                };
                blocked.push((at, is_seen));
                (next, is_seen)
            }
        };
        if chain.next.is_none() {
            (chain.next, chain.is_seen) = (Some(next), is_seen);
        }
        thread = next;
    }
    chain
}

fn link(scene: &Scene, at: WaitIx) -> Link {
    let timelines = &scene.timelines;
    let (segment, catalog) = (timelines.segment, timelines.context.catalog);
    let (wait, last) = (timelines.wait(at), timelines.wait(timelines.last_retry(at)));
    let (object, socket) = (segment.object(wait, catalog), segment.socket(last, catalog));
    Link { thread: wait.thread, kind: wait.kind(), object, socket }
}

/// Where an interpreter was next seen running, unless the thread blocked before that.
fn seen_running(scene: &Scene, thread: ThreadIx, time: Nanos) -> Option<WaitKind> {
    let timelines = &scene.timelines;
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
fn nearby_preemption(scene: &Scene, thread: ThreadIx, time: Nanos) -> Option<WaitKind> {
    let timelines = &scene.timelines;
    let waits = timelines.before(thread, time + MAX_STACK_DISTANCE).map(|at| timelines.wait(at));
    let next = waits.take(MAX_HOPS).take_while(|wait| wait.start >= time).last();
    next.map(Wait::kind).filter(|it| it.cause == Cause::Preempted && !it.is_estimated)
}
