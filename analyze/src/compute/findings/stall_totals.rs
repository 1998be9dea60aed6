//! Sums of stalls, with a sample of their instants.

use std::cmp::Reverse;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::finding::Stall;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::causes::chain::{Chain, chain};
use crate::compute::causes::segment_causes::SegmentCauses;

const MAX_CHAINS: usize = 1024;

#[derive(Default)]
pub struct StallTotals {
    pub count: u64,
    pub time: Nanos,
    /// Stalls that overlap count once.
    pub wall: Nanos,
    pub longest: Option<Stall>,
    /// Filled only on request, since it grows with the trace.
    pub stalls: Vec<Stall>,
    pub victims: FxHashMap<ThreadIx, Nanos>,
    /// Each with the time that it stands for.
    pub chains: Vec<(Chain, Nanos)>,
    /// `wall` holds all of this segment that is later.
    covered_from: Option<Nanos>,
    sampler: Sampler,
}

/// Takes a piece at every `step` of the time that passes it, and doubles that when it is full.
#[derive(Default)]
struct Sampler {
    pieces: Vec<Stall>,
    step: u64,
    /// The time that has passed it, and that at which it takes the next piece.
    passed: u64,
    due: u64,
}

impl StallTotals {
    /// `piece` is what of the stall lies in the segment. Later ones must come first.
    #[inline]
    pub fn add(&mut self, stall: Stall, piece: Interval, samples: usize) {
        self.count += u64::from(piece.end == stall.time.end);
        self.time += piece.length();
        let covered_from = self.covered_from.unwrap_or(Nanos::MAX);
        self.wall += piece.end.min(covered_from) - piece.start;
        self.covered_from = Some(covered_from.min(piece.start));
        self.keep_longest(stall);
        *self.victims.entry(stall.thread).or_default() += piece.length();
        self.sampler.add(Stall { time: piece, ..stall }, samples);
    }

    /// Follows an instant of each piece that was taken, or of just one.
    pub fn follow(&mut self, causes: &SegmentCauses, is_thorough: bool) {
        if !is_thorough {
            self.sampler.pieces.truncate(1);
        }
        let (pieces, mut random) =
            (std::mem::take(&mut self.sampler.pieces), fastrand::Rng::with_seed(0));
        let weight = Nanos(self.time.0 / pieces.len().max(1) as u64);
        // A piece that was taken several times gets its instants spread evenly.
        for same in pieces.chunk_by(|one, other| one == other) {
            let (Stall { thread, time }, parts) = (same[0], same.len() as u128);
            let border = |part| time.start.0 + (u128::from(time.length().0) * part / parts) as u64;
            for part in 0..parts {
                let instant = random.u64(border(part)..border(part + 1).max(border(part) + 1));
                self.chains.push((chain(causes, thread, Nanos(instant) + Nanos(1)), weight));
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.time += other.time;
        self.wall += other.wall;
        self.stalls.extend(other.stalls);
        other.longest.into_iter().for_each(|stall| self.keep_longest(stall));
        for (thread, time) in other.victims {
            *self.victims.entry(thread).or_default() += time;
        }
        self.chains.extend(other.chains);
        if self.chains.len() > MAX_CHAINS {
            self.thin();
        }
    }

    /// The worst hit first, without those that were barely touched.
    pub fn ranked_victims(&self) -> Vec<ThreadIx> {
        let mut victims =
            Vec::from_iter(self.victims.iter().map(|(&at, &time)| (Reverse(time), at)));
        victims.sort_unstable();
        let bar = victims.first().map_or(0, |(time, _)| time.0.0 / 100);
        victims.into_iter().take_while(|(time, _)| time.0.0 >= bar).map(|(_, at)| at).collect()
    }

    #[inline]
    fn keep_longest(&mut self, stall: Stall) {
        let rank = |of: Stall| (of.time.length(), Reverse(of.time.start), Reverse(of.thread));
        if self.longest.is_none_or(|longest| rank(longest) < rank(stall)) {
            self.longest = Some(stall);
        }
    }

    /// Of two chains of similar weight one stays, by the odds of their weights, and gets both.
    fn thin(&mut self) {
        self.chains.sort_by_key(|&(_, weight)| weight);
        let mut random = fastrand::Rng::with_seed(self.time.0);
        let mut chains = std::mem::take(&mut self.chains).into_iter();
        while let Some((one, weight)) = chains.next() {
            self.chains.push(match chains.next() {
                Some((other, more)) if random.u64(..=(weight + more).0) > weight.0 => {
                    (other, weight + more)
                }
                Some((_, more)) => (one, weight + more),
                None => (one, weight),
            });
        }
    }
}

impl Sampler {
    #[inline]
    fn add(&mut self, piece: Stall, capacity: usize) {
        self.passed = self.passed.saturating_add(piece.time.length().0);
        while self.due < self.passed {
            if self.pieces.is_empty() {
                self.step = (self.passed / capacity as u64).max(1);
            }
            self.pieces.push(piece);
            if self.pieces.len() >= 2 * capacity {
                self.pieces = self.pieces.iter().copied().step_by(2).collect();
                self.step = self.step.saturating_mul(2);
            }
            self.due = self.step.saturating_mul(self.pieces.len() as u64);
        }
    }
}
