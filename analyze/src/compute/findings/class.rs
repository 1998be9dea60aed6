//! The stalls of one pool that are of one sort.

use offtrace_format::Nanos;

use super::finding::Stall;
use super::stall_totals::StallTotals;
use crate::base::ids::{PoolIx, SignatureIx};
use crate::base::interval::Interval;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::Role;

/// Each level of a class holds the stalls of at least this length.
pub const LEVELS: [Nanos; 4] =
    [Nanos::ZERO, Nanos::from_millis(50), Nanos::from_millis(200), Nanos::from_millis(800)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StallKind {
    /// On the run queue for long.
    Delayed,
    Blocked(SignatureIx),
    /// For the answer on a client's socket.
    Answer(SignatureIx),
    /// It never ended.
    Stuck(SignatureIx),
    /// It never ended, and its pipe is full, or is kept open by a process that was left behind.
    Stranded(SignatureIx),
    /// Between two polls of an event loop.
    InLoop(SignatureIx),
    /// A sleep between two requests on a server's socket.
    InServer(SignatureIx),
    /// An event loop that ran for long without a wait.
    BusyLoop,
}

pub type ClassKey = (PoolIx, StallKind);

pub struct Class {
    pub reason: ReasonIx,
    pub role: Role,
    /// As far as they have stalls.
    pub levels: Vec<StallTotals>,
    /// How many stalls have each power of two in microseconds.
    lengths: [u32; 24],
}

impl Class {
    pub fn new(reason: ReasonIx, role: Role) -> Self {
        Self { reason, role, levels: Vec::new(), lengths: [0; 24] }
    }

    #[inline]
    pub fn add(&mut self, stall: Stall, piece: Interval, samples: usize) {
        let length = stall.time.length();
        if piece.end == stall.time.end {
            let count = &mut self.lengths[((length.0 / 1000).max(1).ilog2() as usize).min(23)];
            *count = count.saturating_add(1);
        }
        for level in (0..LEVELS.len()).take_while(|&level| length >= LEVELS[level]) {
            self.level(level).add(stall, piece, samples);
        }
    }

    /// Lists a stall that has been added.
    pub fn keep(&mut self, stall: Stall) {
        let levels = self.levels.iter_mut().zip(LEVELS);
        let own = levels.filter(|&(_, shortest)| stall.time.length() >= shortest);
        own.for_each(|(totals, _)| totals.stalls.push(stall));
    }

    pub fn merge(&mut self, other: Self) {
        self.lengths
            .iter_mut()
            .zip(other.lengths)
            .for_each(|(sum, n)| *sum = sum.saturating_add(n));
        (0..).zip(other.levels).for_each(|(level, totals)| self.level(level).merge(totals));
    }

    pub fn all(&self) -> &StallTotals {
        &self.levels[0]
    }

    /// Most stalls are shorter than this, and at least half of them are not shorter than half of it.
    pub fn median_bound(&self) -> Nanos {
        let mut left = self.lengths.iter().map(|&count| u64::from(count)).sum::<u64>() / 2;
        let is_past =
            |&count: &u32| left.checked_sub(count.into()).map(|rest| left = rest).is_none();
        Nanos(2000 << self.lengths.iter().position(is_past).unwrap_or(0))
    }

    #[inline]
    fn level(&mut self, level: usize) -> &mut StallTotals {
        if level == self.levels.len() {
            self.levels.push(StallTotals::default());
        }
        &mut self.levels[level]
    }
}
