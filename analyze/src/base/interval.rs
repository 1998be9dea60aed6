//! A stretch of time.

use bincode::{Decode, Encode};
use offtrace_format::Nanos;

/// From `start` up to, and without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Interval {
    pub start: Nanos,
    pub end: Nanos,
}

impl Interval {
    #[inline]
    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn contains(self, time: Nanos) -> bool {
        self.start <= time && time < self.end
    }

    /// The part that lies inside `window`, which may be empty.
    #[inline]
    pub fn within(self, window: Self) -> Self {
        let start = self.start.max(window.start);
        Self { start, end: self.end.min(window.end).max(start) }
    }
}
