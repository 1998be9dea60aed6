//! Finds the threads that serve events or requests, and what keeps them from it.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::error::Error;
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::context::{Context, Traits};
use crate::compute::causes::timelines::{Timelines, WaitIx};
use crate::compute::common::analysis::Analysis;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::{Poll, Role};

const MIN_POLLS: u64 = 5;
/// A plain `poll` takes more to be called a loop, and a server's socket too.
pub const MIN_PLAIN_WAITS: u64 = 10;
const MIN_BUSY_TIME: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct EventLoop {
    pub poll: Poll,
    pub polls: u64,
    /// No other thread of its process runs one.
    is_alone: bool,
}

pub type EventLoops = FxHashMap<ThreadIx, EventLoop>;

pub fn event_loops(analysis: &Analysis, context: &Context) -> Result<EventLoops, Error> {
    let mut counts = FxHashMap::<ThreadIx, [u64; 2]>::default();
    analysis.model.each_total(|(thread, kind, sums)| {
        if let Some(poll) = context.traits(kind).and_then(|traits| traits.poll) {
            counts.entry(thread).or_default()[poll as usize] += sums.blocked.count;
        }
    })?;
    let mut in_process = FxHashMap::<ProcessIx, u32>::default();
    let process = |thread| analysis.catalog.threads[thread].process;
    counts.keys().for_each(|&thread| *in_process.entry(process(thread)).or_default() += 1);
    let event_loop = |(thread, counts): (ThreadIx, [u64; 2])| {
        let (poll, polls) = match counts {
            [polls @ (MIN_POLLS..), _] => (Poll::Loop, polls),
            [_, polls @ (MIN_PLAIN_WAITS..)] => (Poll::Plain, polls),
            _ => return None,
        };
        Some((thread, EventLoop { poll, polls, is_alone: in_process[&process(thread)] == 1 }))
    };
    Ok(counts.into_iter().filter_map(event_loop).collect())
}

impl EventLoop {
    /// The waits that came between two polls.
    pub fn blocking_waits(&self, timelines: &Timelines, thread: ThreadIx) -> Vec<WaitIx> {
        let is_poll = |at| self.is_poll(timelines, at);
        // Threads that share a loop take turns, and wait for theirs on a condition.
        let blocks = |traits: &Traits| {
            traits.role != Role::Idle && (self.is_alone || traits.reason != ReasonIx::CONDITION)
        };
        let mut waits = between(timelines, thread, is_poll);
        waits.retain(|&at| timelines.traits(at).is_some_and(blocks));
        waits
    }

    /// The long stretches between two polls in which it mostly ran, the last first.
    pub fn busy_times(&self, timelines: &Timelines, thread: ThreadIx) -> Vec<Interval> {
        let (mut times, mut until, mut waited) = (Vec::new(), None, Nanos::ZERO);
        for at in timelines.before(thread, Nanos::MAX) {
            let wait = timelines.wait(at);
            if !self.is_poll(timelines, at) {
                waited += wait.length();
                continue;
            }
            let time =
                Interval { start: wait.end, end: until.replace(wait.start).unwrap_or(wait.end) };
            let ran = time.length() - std::mem::take(&mut waited);
            if ran >= MIN_BUSY_TIME && ran + ran > time.length() && !wait.is_cut_at_end {
                times.push(time);
            }
        }
        times
    }

    fn is_poll(&self, timelines: &Timelines, at: WaitIx) -> bool {
        timelines.traits(at).is_some_and(|traits| traits.poll == Some(self.poll))
    }
}

/// A thread's other waits, without those of its start-up and its shutdown. The last comes first.
pub fn between(
    timelines: &Timelines,
    thread: ThreadIx,
    is_home: impl Fn(WaitIx) -> bool,
) -> Vec<WaitIx> {
    let (life, segment) =
        (timelines.context.catalog.threads[thread].observed, timelines.segment.time);
    let waits = Vec::from_iter(timelines.before(thread, Nanos::MAX));
    // A wait for input that the recording's end cuts may be what follows the loop.
    let hangs = |&at: &WaitIx| {
        use ReasonIx as R;
        timelines.wait(at).is_cut_at_end
            && timelines
                .traits(at)
                .is_some_and(|it| !matches!(it.reason, R::PIPE | R::OTHER | R::CONDITION))
    };
    let goes_on = life.end > segment.end || waits.first().is_some_and(hangs);
    let last =
        if goes_on { 0 } else { waits.iter().position(|&at| is_home(at)).unwrap_or(waits.len()) };
    let first = match life.start < segment.start {
        true => waits.len(),
        false => waits.iter().rposition(|&at| is_home(at)).unwrap_or(0),
    };
    let is_away = |&at: &WaitIx| !is_home(at) && timelines.wait(at).start > life.start;
    waits[last.min(first)..first].iter().copied().filter(is_away).collect()
}
