//! The steps of a path, and how small ones are merged.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::ingest::slice::{Actor, WaitKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Part {
    OnCpu,
    /// With the thread that had its CPU.
    Runnable(WaitKind, Option<Actor>),
    /// With its waker or holder, if that was not recorded.
    Blocked(WaitKind, Option<Actor>),
    Unknown,
}

impl Part {
    pub fn kind(self) -> Option<WaitKind> {
        match self {
            Self::Runnable(kind, _) | Self::Blocked(kind, _) => Some(kind),
            Self::OnCpu | Self::Unknown => None,
        }
    }

    #[inline]
    pub fn without_actor(self) -> Self {
        match self {
            Self::Runnable(kind, _) => Self::Runnable(kind, None),
            Self::Blocked(kind, _) => Self::Blocked(kind, None),
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub time: Interval,
    pub thread: ThreadIx,
    pub part: Part,
    /// What of its time the thread and the part stand for. It is less only in a merged step.
    pub own: Nanos,
    /// How many steps it is made of.
    pub count: u64,
    /// They are all of its thread.
    pub is_of_one_thread: bool,
}

impl Step {
    pub fn new(time: Interval, thread: ThreadIx, part: Part) -> Self {
        Self { time, thread, part, own: time.length(), count: 1, is_of_one_thread: true }
    }
}

/// Makes one step of each row of steps that are shorter than `bar`, up to a length of `max`.
/// The steps may run forwards or backwards.
pub fn merge_small(steps: &[Step], bar: Nanos, max: Nanos) -> Vec<Step> {
    let (mut merged, mut rest) = (Vec::new(), steps);
    while !rest.is_empty() {
        let mut length = Nanos::ZERO;
        let fits = |step: &&Step| {
            length += step.time.length();
            step.time.length() < bar && length <= max
        };
        let (row, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
        merged.extend(join(row));
        rest = later;
    }
    merged
}

/// A few steps for people: what one thread does in a row is one, and so is a crowd of small ones.
pub fn story(steps: &[Step], bar: Nanos) -> Vec<Step> {
    let stands_alone = |step: &Step| step.part != Part::OnCpu && step.time.length() >= bar;
    let same_thread =
        |a: &Step, b: &Step| a.thread == b.thread && !stands_alone(a) && !stands_alone(b);
    let episodes = Vec::from_iter(steps.chunk_by(same_thread).filter_map(join));
    let merged = merge_small(&episodes, bar, Nanos::MAX);
    let continues = |a: &Step, b: &Step| (a.thread, a.part) == (b.thread, b.part);
    merged.chunk_by(continues).filter_map(join).collect()
}

/// Named after what takes most of their time.
fn join(steps: &[Step]) -> Option<Step> {
    if let [only] = steps {
        return Some(*only);
    }
    let mut times = FxHashMap::<(ThreadIx, Part), Nanos>::default();
    steps.iter().for_each(|step| *times.entry((step.thread, step.part)).or_default() += step.own);
    let ((thread, part), own) = times.into_iter().max_by_key(|&(key, time)| (time, key))?;
    let (first, last) = (steps.first()?.time, steps.last()?.time);
    Some(Step {
        time: Interval { start: first.start.min(last.start), end: first.end.max(last.end) },
        thread,
        part,
        own,
        count: steps.iter().map(|step| step.count).sum(),
        is_of_one_thread: steps.iter().all(|step| step.is_of_one_thread && step.thread == thread),
    })
}
