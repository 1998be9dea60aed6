//! One time axis for all recordings: the wall clock, without the gaps between them.

use offtrace_format::Nanos;

use crate::base::ids::{List, RecordingIx};
use crate::base::interval::Interval;
use crate::model::catalog::{Catalog, Recording};

/// All gaps together take this fraction of the recorded time.
const GAP_DIVISOR: u64 = 25;

/// A time in which some recording runs.
pub struct Stretch {
    /// On the axis.
    pub start: Nanos,
    pub unix: Interval,
}

pub struct Axis {
    pub stretches: Vec<Stretch>,
    pub length: Nanos,
    /// Where each begins: on its own clock, and on the axis.
    origins: List<RecordingIx, (Nanos, Nanos)>,
}

impl Axis {
    pub fn new(catalog: &Catalog) -> Self {
        let unix = |of: &Recording| Interval {
            start: of.unix_time(of.analyzed().start),
            end: of.unix_time(of.analyzed().end),
        };
        let mut times = Vec::from_iter(catalog.recordings.values().map(unix));
        times.retain(|time| !time.is_empty());
        times.sort_unstable_by_key(|time| time.start);
        times.dedup_by(|later, earlier| {
            let overlaps = later.start <= earlier.end;
            earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
            overlaps
        });
        let recorded = times.iter().map(|time| time.length()).sum::<Nanos>();
        let gap = Nanos(recorded.0 / GAP_DIVISOR / times.len().max(1) as u64 + 1);
        let mut next = Nanos::ZERO;
        let stretches = Vec::from_iter(times.into_iter().map(|unix| {
            let start = next;
            next = start + unix.length() + gap;
            Stretch { start, unix }
        }));
        let origin = |of: &Recording| {
            let start = unix(of).start;
            let stretch = stretches.get(stretches.partition_point(|it| it.unix.end < start));
            (of.analyzed().start, stretch.map_or(next, |it| it.start + (start - it.unix.start)))
        };
        let origins = catalog.recordings.values().map(origin).collect();
        Self { length: (next - gap).max(Nanos(1)), stretches, origins }
    }

    #[inline]
    pub fn place(&self, recording: RecordingIx, time: Interval) -> Interval {
        let (own, start) = self.origins[recording];
        Interval { start: start + (time.start - own), end: start + (time.end - own) }
    }
}
