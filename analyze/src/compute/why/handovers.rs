//! The waits that were for another thread than the one that woke them, or that nobody woke.
//!
//! A lock's holder changes while others wait, and a wait that never ends has no waker. For all
//! others the waker is the answer, and quicker to look up.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::step::Head;
use crate::base::ids::ThreadIx;
use crate::compute::causes::segment_causes::{Awaited, SegmentCauses};
use crate::compute::causes::timelines::WaitIx;
use crate::compute::causes::wakeups::Ending;
use crate::stacks::classify::roles::Role;

/// A shorter wait for a lock has had one holder, its waker.
const MIN_WAIT: Nanos = Nanos::from_millis(1);
/// Before its last so many holders, a wait is put down to its waker. In a queue that one waits for
/// the same holders.
const MAX_HOLDERS: usize = 8;

#[derive(Clone, Copy)]
pub struct Stretch {
    pub since: Nanos,
    pub ending: Ending,
}

/// For each such wait its stretches, the last first.
#[derive(Default)]
pub struct Handovers(FxHashMap<WaitIx, Vec<Stretch>>);

impl Handovers {
    pub fn of(causes: &SegmentCauses) -> Self {
        let (timelines, mut all) = (&causes.timelines, Self::default());
        let mut endless = FxHashMap::default();
        for at in 0..timelines.len() {
            let (wait, last) = (timelines.wait(at), timelines.last_retry(at));
            let time = wait.blocked().within(timelines.bounds());
            let Some(traits) = timelines.traits(at).filter(|_| time.length() >= MIN_WAIT) else {
                continue;
            };
            let never_ends = causes.never_ends(last);
            if traits.role != Role::Exclusion && !never_ends {
                continue;
            }
            let Some(link) = timelines.context.graph.link(wait, timelines.wait(last)) else {
                continue;
            };
            let (mut stretches, mut end) = (Vec::new(), time.end);
            while end > time.start && stretches.len() < MAX_HOLDERS {
                let (since, ending) = match causes.awaited(at, end) {
                    Awaited::Holder { thread, since, .. } => (since, Ending::Thread(thread)),
                    Awaited::End { actor: Some(actor), since, .. } => {
                        (since, Ending::Head(timelines.context.graph.outside(actor)))
                    }
                    Awaited::End { .. } | Awaited::Waker(_) => (Nanos::ZERO, link.ending),
                };
                end = since.min(end - Nanos(1));
                stretches.push(Stretch { since: end, ending });
            }
            if stretches.iter().any(|stretch| stretch.ending != link.ending) {
                all.0.insert(at, stretches);
                endless.extend(never_ends.then_some((wait.thread, (at, time.start))));
            }
        }
        all.cut_cycles(endless);
        all
    }

    /// `endless` has each thread's last wait, with its start. Threads that wait for each other are
    /// the head of their own chains, from when the last of them began to.
    fn cut_cycles(&mut self, mut endless: FxHashMap<ThreadIx, (WaitIx, Nanos)>) {
        for first in Vec::from_iter(endless.keys().copied()) {
            let (mut trail, mut next) = (Vec::new(), Some(first));
            while let Some((thread, (at, start))) =
                next.and_then(|thread| endless.remove_entry(&thread))
            {
                let last = self.0[&at][0];
                trail.push((thread, at, start.max(last.since)));
                next = if let Ending::Thread(holder) = last.ending { Some(holder) } else { None };
            }
            let cycle = trail
                .iter()
                .position(|member| Some(member.0) == next)
                .map_or(&[][..], |at| &trail[at..]);
            let since = cycle.iter().map(|member| member.2).max().unwrap_or_default();
            for (_, at, _) in cycle {
                self.0
                    .entry(*at)
                    .or_default()
                    .insert(0, Stretch { since, ending: Ending::Head(Head::Cycle) });
            }
        }
    }

    /// The stretch that holds the nanosecond before `time`.
    #[inline]
    pub fn at(&self, wait: WaitIx, time: Nanos) -> Option<Stretch> {
        self.0.get(&wait)?.iter().copied().find(|stretch| stretch.since < time)
    }
}
