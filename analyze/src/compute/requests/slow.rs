//! The slow requests of one service: their sums, and a sample of their instants to explain.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::request::{CallCount, Ending, Request, TimeParts, count_calls};
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::common::percentiles::Lengths;

/// Each level holds the requests of at least this length.
const LEVELS: [Nanos; 3] =
    [Nanos::from_millis(10), Nanos::from_millis(30), Nanos::from_millis(100)];
const MAX_LISTED: usize = 100_000;
const INSTANTS: usize = 128;

#[derive(Default)]
pub struct SlowLevels {
    pub noticeable: SlowRequests,
    pub slow: SlowRequests,
    pub very_slow: SlowRequests,
}

impl SlowLevels {
    pub fn finish(&mut self) {
        for level in [&mut self.noticeable, &mut self.slow, &mut self.very_slow] {
            [level.median, _] = std::mem::take(&mut level.lengths).percentiles();
        }
    }

    #[inline]
    pub fn add(&mut self, request: &Request) {
        let levels =
            [&mut self.noticeable, &mut self.slow, &mut self.very_slow].into_iter().zip(LEVELS);
        levels
            .take_while(|&(_, shortest)| request.time.length() >= shortest)
            .for_each(|(level, _)| level.add(request));
    }
}

/// A moment of a request, and the thread that can explain it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    pub thread: ThreadIx,
    pub time: Nanos,
    pub is_queued: bool,
}

#[derive(Default)]
pub struct SlowRequests {
    pub count: u64,
    pub unanswered: u64,
    /// Those that took ten times as long as the one before them on their connection.
    pub after_quick_ones: u64,
    pub time: Nanos,
    pub median: Nanos,
    lengths: Lengths,
    /// The first so many.
    pub listed: Vec<(ThreadIx, Interval)>,
    pub parts: TimeParts,
    pub calls: Vec<CallCount>,
    pub longest: Option<(ThreadIx, Interval)>,
    pub threads: FxHashMap<ThreadIx, Nanos>,
    /// The times at which any was under way: their ends, by their starts.
    covered: BTreeMap<Nanos, Nanos>,
    /// One is drawn from each `step` of their stretches, which doubles whenever there are too many.
    pub instants: Vec<Instant>,
    pub step: Nanos,
    pub sampled_time: Nanos,
    /// How much of the stretches has yet to pass before the next.
    until_next: Nanos,
}

impl SlowRequests {
    /// The time in which at least one was under way.
    pub fn wall(&self) -> Nanos {
        self.covered.iter().map(|(&start, &end)| end - start).sum()
    }

    /// Whether any was under way at the middle of this time.
    pub fn covers(&self, time: Interval) -> bool {
        let middle = Nanos(time.start.0.midpoint(time.end.0));
        self.covered.range(..=middle).next_back().is_some_and(|(_, &end)| end > middle)
    }

    pub fn mean(&self) -> Nanos {
        Nanos(self.time.0 / self.count.max(1))
    }

    fn add(&mut self, request: &Request) {
        let Request { thread, time, breakdown, .. } = *request;
        self.count += 1;
        self.unanswered += u64::from(request.ending != Ending::Answered);
        self.after_quick_ones +=
            u64::from(request.previous.is_some_and(|previous| previous.0 < time.length().0 / 10));
        self.time += time.length();
        self.lengths.add(time.length());
        self.parts.add_all(&breakdown.parts);
        breakdown.calls.iter().for_each(|&calls| count_calls(&mut self.calls, calls));
        if self.longest.is_none_or(|(_, longest)| longest.length() < time.length()) {
            self.longest = Some((thread, time));
        }
        *self.threads.entry(thread).or_default() += time.length();
        self.cover(time);
        self.listed.extend((self.listed.len() < MAX_LISTED).then_some((thread, time)));
        for stretch in &breakdown.stretches {
            self.sample(stretch.time, |time| Instant {
                thread: stretch.thread,
                time,
                is_queued: stretch.is_queued,
            });
        }
    }

    fn cover(&mut self, mut time: Interval) {
        while let Some((&start, &end)) = self.covered.range(..=time.end).next_back()
            && end >= time.start
        {
            self.covered.remove(&start);
            time = Interval { start: start.min(time.start), end: end.max(time.end) };
        }
        self.covered.insert(time.start, time.end);
    }

    fn sample(&mut self, mut time: Interval, instant: impl Fn(Nanos) -> Instant) {
        self.sampled_time += time.length();
        self.step = self.step.max(Nanos(LEVELS[0].0 / INSTANTS as u64));
        while self.until_next < time.length() {
            time.start += self.until_next + Nanos(1);
            self.instants.push(instant(time.start));
            if self.instants.len() >= 2 * INSTANTS {
                self.instants = self.instants.iter().copied().step_by(2).collect();
                self.step += self.step;
            }
            // At even distances, they could keep hitting the same moment of requests that are alike.
            let jitter = fastrand::Rng::with_seed(time.start.0).u64(..self.step.0);
            self.until_next = Nanos(self.step.0 / 2 + jitter);
        }
        self.until_next = self.until_next - time.length();
    }
}

#[cfg(test)]
mod tests {
    use super::super::request::{Breakdown, Stretch};
    use super::*;
    use crate::base::ids::{Position, ServiceIx};

    #[test]
    fn overlapping_requests_cost_their_wall_time_once_and_are_sampled_by_length() {
        let mut slow = SlowRequests::default();
        for (thread, start, end) in [(0, 0, 900), (1, 800, 1000), (1, 2000, 2100)] {
            let (thread, time) = (
                ThreadIx::new(thread),
                Interval { start: Nanos::from_millis(start), end: Nanos::from_millis(end) },
            );
            let stretches = vec![Stretch { time, thread, is_queued: false }];
            let breakdown = &Breakdown { stretches, ..Breakdown::default() };
            slow.add(&Request::new(ServiceIx::new(0), (thread, time), Ending::Answered, breakdown));
        }
        assert_eq!((slow.wall(), slow.time), (Nanos::from_millis(1100), Nanos::from_millis(1200)));
        let of_first = slow.instants.iter().filter(|instant| instant.thread.get() == 0).count();
        assert!((65..=85).contains(&(100 * of_first / slow.instants.len())), "{of_first}");
    }
}
