//! Finds the timed retries that go on from one segment into the next.
//!
//! Stacks have no reasons yet, so this joins all that may be retries, and notes the longest run
//! between two of them. Whoever knows the reason decides by that.

use offtrace_format::Nanos;
use offtrace_reasons::MAX_LOCK_RETRY_RUN;
use rustc_hash::FxHashMap;

use crate::base::ids::{List, ThreadIx};
use crate::ingest::slice::{Actor, Cause, IdMap, Object, Wait};

/// Waits of one thread, each of which but the last has timed out.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub first: Wait,
    pub last: Wait,
    pub longest_run: Nanos,
}

/// A thread's first retries in one segment, and its last if those are others.
pub struct SegmentEdges(Vec<(Retries, Option<Retries>)>);

/// The same as [`Retries`], by positions.
#[derive(Clone, Copy)]
struct Stretch {
    first: usize,
    last: usize,
    longest_run: Nanos,
}

#[derive(Default)]
struct Progress {
    head: Option<Stretch>,
    current: Option<Stretch>,
    preempted: Nanos,
}

#[inline]
pub fn may_have_timed_out(wait: &Wait) -> bool {
    matches!(wait.actor, Some(Actor::Timer | Actor::HardInterrupt))
}

#[inline]
fn may_retry(before: &Wait, next: &Wait, ran: Nanos) -> bool {
    may_have_timed_out(before)
        && ran <= MAX_LOCK_RETRY_RUN
        && (before.stack == next.stack
            || before
                .object
                .zip(next.object)
                .is_some_and(|(one, other)| Object::is_same_futex(one, other)))
}

impl SegmentEdges {
    /// `waits` are the segment's own.
    pub fn of(waits: &[Wait]) -> Self {
        let mut threads = List::<ThreadIx, Progress>::default();
        for (at, wait) in waits.iter().enumerate() {
            let progress = threads.entry(wait.thread);
            if wait.cause != Cause::Slept {
                progress.preempted += wait.length();
                continue;
            }
            let preempted = std::mem::take(&mut progress.preempted);
            let longer = progress.current.and_then(|stretch| {
                let ran = wait.start - waits[stretch.last].end - preempted;
                let longest_run = stretch.longest_run.max(ran);
                may_retry(&waits[stretch.last], wait, ran).then_some(Stretch {
                    last: at,
                    longest_run,
                    ..stretch
                })
            });
            if longer.is_none() && progress.head.is_none() {
                progress.head = progress.current;
            }
            progress.current =
                longer.or(Some(Stretch { first: at, last: at, longest_run: Nanos::ZERO }));
        }
        let retries = |Stretch { first, last, longest_run }| Retries {
            first: waits[first],
            last: waits[last],
            longest_run,
        };
        let edges = |progress: &Progress| {
            let tail = progress.current.filter(|_| progress.head.is_some());
            Some((retries(progress.head.or(progress.current)?), tail.map(retries)))
        };
        Self(threads.values().filter_map(edges).collect())
    }
}

/// Takes one recording's segments in order.
#[derive(Default)]
pub struct RetryJoiner {
    /// Each with whether it has crossed into another segment, and the number of its last.
    open: FxHashMap<ThreadIx, (Retries, bool, usize)>,
    segment: usize,
    crossing: Vec<Retries>,
}

impl RetryJoiner {
    pub fn add_segment(&mut self, edges: SegmentEdges, ids: &IdMap, stitched: &[Wait]) {
        let translated =
            |of: Retries| Retries { first: ids.wait(&of.first), last: ids.wait(&of.last), ..of };
        let single =
            |&wait: &Wait| (Retries { first: wait, last: wait, longest_run: Nanos::ZERO }, true);
        // The flag says that no other wait of the thread lies before it.
        let mut pieces =
            Vec::from_iter(stitched.iter().filter(|wait| wait.cause == Cause::Slept).map(single));
        for (head, tail) in edges.0 {
            pieces.push((translated(head), true));
            pieces.extend(tail.map(|tail| (translated(tail), false)));
        }
        pieces.sort_by_key(|(piece, _)| piece.first.start);
        self.segment += 1;
        pieces.into_iter().for_each(|(piece, is_next)| self.add(piece, is_next));
    }

    fn add(&mut self, mut piece: Retries, is_next: bool) {
        let (thread, mut has_crossed) = (piece.first.thread, false);
        if let Some((before, crossed, segment)) = self.open.remove(&thread) {
            let ran = piece.first.start - before.last.end;
            if is_next && may_retry(&before.last, &piece.first, ran) {
                let longest_run = before.longest_run.max(piece.longest_run).max(ran);
                piece = Retries { first: before.first, longest_run, ..piece };
                has_crossed = crossed || segment != self.segment;
            } else if crossed {
                self.crossing.push(before);
            }
        }
        if has_crossed || may_have_timed_out(&piece.last) {
            self.open.insert(thread, (piece, has_crossed, self.segment));
        }
    }

    /// Those that cross from one segment into another.
    pub fn finish(mut self) -> Vec<Retries> {
        self.crossing.extend(self.open.into_values().filter(|open| open.1).map(|open| open.0));
        self.crossing.sort_by_key(|retries| (retries.first.start, retries.first.thread));
        self.crossing
    }
}
