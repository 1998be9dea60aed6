//! Counts spans by when they ran and how long they took.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::axis::Axis;
use crate::compute::requests::request::TimeParts;
use crate::compute::spans::span::{Span, SpanDetail};
use crate::model::catalog::Catalog;

const COLUMNS: u64 = 80;
const MAX_EXAMPLES: usize = 16;

/// With both of its columns, any window of whole columns has an exact count.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CellKey {
    pub first_column: u32,
    pub last_column: u32,
    /// See [`latency_bin`].
    pub bin: u32,
}

#[derive(Default)]
pub struct HeatCell {
    pub count: u64,
    pub parts: TimeParts,
    /// A fair sample.
    pub examples: Vec<Span>,
}

#[derive(Default)]
pub struct HeatMap {
    pub cells: FxHashMap<CellKey, HeatCell>,
}

pub fn column_width(axis: &Axis) -> Nanos {
    Nanos(axis.length.0.div_ceil(COLUMNS))
}

/// Two to each doubling: bin `2k` begins at `2^k` nanoseconds, and bin `2k + 1` at one and a half times that.
fn latency_bin(length: Nanos) -> u32 {
    let length = length.0.max(2);
    2 * length.ilog2() + (length >> (length.ilog2() - 1) & 1) as u32
}

impl HeatMap {
    pub fn add(
        &mut self,
        catalog: &Catalog,
        axis: &Axis,
        (span, detail): (Span, SpanDetail),
        random: &mut fastrand::Rng,
    ) {
        let time = axis.place(catalog.process_of(span.thread).recording, span.time);
        let column = |time: Nanos| (time.0 / column_width(axis).0) as u32;
        let key = CellKey {
            first_column: column(time.start),
            last_column: column(time.end - Nanos(1)),
            bin: latency_bin(time.length()),
        };
        let cell = self.cells.entry(key).or_default();
        cell.count += 1;
        cell.parts.add_all(detail.parts);
        if cell.examples.len() < MAX_EXAMPLES {
            cell.examples.push(span);
        } else if let Some(example) = cell.examples.get_mut(random.u64(..cell.count) as usize) {
            *example = span;
        }
    }

    pub fn sorted(&self) -> Vec<(CellKey, &HeatCell)> {
        let mut cells = Vec::from_iter(self.cells.iter().map(|(&key, cell)| (key, cell)));
        cells.sort_unstable_by_key(|&(key, _)| (std::cmp::Reverse(key.bin), key));
        cells
    }

    /// One of each cell, the slowest first, then a second of each, and so on.
    pub fn examples(&self) -> impl Iterator<Item = Span> {
        let cells = self.sorted();
        (0..MAX_EXAMPLES).flat_map(move |round| {
            Vec::from_iter(cells.iter().filter_map(|(_, cell)| cell.examples.get(round).copied()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bin_begins_at_a_power_of_two_or_halfway_to_the_next() {
        assert_eq!(
            [1023, 1024, 1535, 1536, 2047].map(|nanos| latency_bin(Nanos(nanos))),
            [19, 20, 20, 21, 21]
        );
    }
}
