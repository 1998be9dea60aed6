//! Sums by row and column. Its columns get wider as it fills up.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::interval::Interval;

const MAX_COLUMNS: u64 = 2048;
const MAX_CELLS: usize = 60_000;

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub time: Nanos,
    /// The slices that begin in it.
    pub count: u64,
}

#[derive(Default)]
pub struct Grid {
    /// A column is two to the power of this many nanoseconds wide.
    width_log2: u32,
    cells: FxHashMap<(u32, u32), Cell>,
}

impl Grid {
    pub fn new(length: Nanos) -> Self {
        let width_log2 = length.0.div_ceil(MAX_COLUMNS).next_power_of_two().ilog2();
        Self { width_log2, cells: FxHashMap::default() }
    }

    pub fn width(&self) -> Nanos {
        Nanos(1 << self.width_log2)
    }

    /// By row, and then by column.
    pub fn cells(&self) -> Vec<((u32, u32), Cell)> {
        let mut cells = Vec::from_iter(self.cells.iter().map(|(&key, &cell)| (key, cell)));
        cells.sort_unstable_by_key(|&(key, _)| key);
        cells
    }

    #[inline]
    pub fn add(&mut self, row: u32, Interval { mut start, end }: Interval) {
        let mut count = 1;
        while start < end {
            let column = start.0 >> self.width_log2;
            let edge = end.min(Nanos((column + 1).saturating_mul(self.width().0)));
            self.add_cell((row, column as u32), Cell { time: edge - start, count });
            (start, count) = (edge, 0);
        }
        self.fit();
    }

    pub fn merge(&mut self, mut other: Self) {
        self.widen_to(&other);
        other.widen_to(self);
        other.cells.into_iter().for_each(|(key, cell)| self.add_cell(key, cell));
        self.fit();
    }

    /// Makes its columns at least as wide as the other's.
    pub fn widen_to(&mut self, other: &Self) {
        while self.width_log2 < other.width_log2 {
            self.widen();
        }
    }

    #[inline]
    fn fit(&mut self) {
        while self.cells.len() > MAX_CELLS && self.width_log2 < u64::BITS - 1 {
            self.widen();
        }
    }

    fn widen(&mut self) {
        self.width_log2 += 1;
        for ((row, column), cell) in std::mem::take(&mut self.cells) {
            self.add_cell((row, column / 2), cell);
        }
    }

    #[inline]
    fn add_cell(&mut self, key: (u32, u32), Cell { time, count }: Cell) {
        let cell = self.cells.entry(key).or_default();
        (cell.time, cell.count) = (cell.time + time, cell.count + count);
    }
}
