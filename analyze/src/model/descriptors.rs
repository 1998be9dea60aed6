//! Names the file, pipe or socket behind a wait on a descriptor.
//!
//! The recorder reads `/proc` after the fact, and a number can be closed and used again in between.
//! So a wait gets a name only if a reading fell inside it, or the readings around it agree.

use bincode::{Decode, Encode};
use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{ProcessIx, TargetIx};
use crate::base::interval::Interval;
use crate::ingest::slice::Wait;

/// A later reading says nothing about a wait.
const MAX_DELAY: Nanos = Nanos::from_millis(1000);

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Reading {
    pub process: ProcessIx,
    pub number: u32,
    pub time: Interval,
    /// `None` if it was closed.
    pub target: Option<TargetIx>,
    /// A pipe or socket cannot be opened again, but a file can, with another one in between.
    pub is_file: bool,
}

#[derive(Default)]
struct History {
    readings: Vec<Reading>,
    /// The position of the first reading that differs from the one before it.
    first_change: Option<usize>,
}

#[derive(Default)]
pub struct Descriptors(FxHashMap<(ProcessIx, u32), History>);

impl Descriptors {
    /// In time order.
    pub fn add(&mut self, reading: Reading) {
        let history = self.0.entry((reading.process, reading.number)).or_default();
        if history.readings.last().is_some_and(|last| last.target != reading.target) {
            history.first_change.get_or_insert(history.readings.len());
        }
        history.readings.push(reading);
    }

    pub fn target(&self, process: ProcessIx, number: u32, wait: &Wait) -> Option<TargetIx> {
        let History { readings, first_change } = self.0.get(&(process, number))?;
        let next = readings.partition_point(|reading| reading.time.end <= wait.end);
        let before = readings[..next].last()?;
        if before.time.start >= wait.start {
            // The call keeps the file that it began with, also if its number is given to another.
            let first = readings[..next].partition_point(|reading| reading.time.start < wait.start);
            return readings[first].target;
        }
        let after = readings.get(next).filter(|after| after.time.end <= wait.end + MAX_DELAY)?;
        let may_have_changed = after.is_file && first_change.is_some_and(|change| change <= next);
        after.target.filter(|_| before.target == after.target && !may_have_changed)
    }
}
