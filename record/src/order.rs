//! Puts the records of all rings into one time order.

use offtrace_format::{Nanos, Tid};

use crate::code::Mapping;
use crate::raw::{Body, Raw, Stamp};

/// A record is stamped a moment before it shows in its ring, and a virtual CPU can be paused in
/// between. So nothing is released until every ring has been read this much later.
const SLACK: Nanos = Nanos::from_millis(10);

pub enum Input {
    Record(Raw),
    Mapping(Stamp, Box<Mapping>),
}

impl Input {
    pub fn time(&self) -> Nanos {
        match self {
            Self::Record(Raw { stamp, .. }) | Self::Mapping(stamp, _) => stamp.time,
        }
    }

    /// Roughly what it holds in memory until it is processed.
    pub fn weight_bytes(&self) -> usize {
        match self {
            Self::Record(raw) => raw.weight_bytes(),
            Self::Mapping(..) => size_of::<Self>() + size_of::<Mapping>(),
        }
    }

    /// Returns whether that moves a switch, and with it the length of a wait.
    pub fn postpone_to(&mut self, time: Nanos) -> bool {
        let (Self::Record(Raw { stamp, .. }) | Self::Mapping(stamp, _)) = self;
        stamp.time = time;
        matches!(self, Self::Record(Raw { body: Body::SwitchIn(_) | Body::SwitchOut { .. }, .. }))
    }

    /// A coarse clock can give a sample and its switch one time. The sample comes first.
    fn rank(&self) -> bool {
        !matches!(self, Self::Record(Raw { body: Body::Sample(_) | Body::WakerStack(..), .. }))
    }
}

/// Records are large, so they stay where they were put, and only their keys are sorted.
#[derive(Default)]
pub struct Sorter {
    /// A place is empty once its record has been released.
    places: Vec<Option<Input>>,
    vacant: Vec<u32>,
    /// Each waiting record's time, rank and place.
    keys: Vec<(Nanos, bool, u32)>,
    earliest: Option<Nanos>,
}

impl Sorter {
    pub fn extend(&mut self, inputs: impl IntoIterator<Item = Input>) {
        for input in inputs {
            let place = self.vacant.pop().unwrap_or_else(|| {
                self.places.push(None);
                self.places.len() as u32 - 1
            });
            self.earliest = Some(self.earliest.unwrap_or(Nanos::MAX).min(input.time()));
            self.keys.push((input.time(), input.rank(), place));
            self.places[place as usize] = Some(input);
        }
    }

    /// How far it is safe to release when the rings have been read up to `complete_until`.
    pub fn horizon(complete_until: Nanos) -> Nanos {
        complete_until - SLACK
    }

    pub fn has_any_until(&self, horizon: Nanos) -> bool {
        self.earliest.is_some_and(|earliest| earliest <= horizon)
    }

    /// The threads that got a CPU after what was released.
    pub fn held_switch_ins(&self) -> impl Iterator<Item = Tid> {
        self.keys.iter().filter_map(|&(.., place)| match &self.places[place as usize] {
            Some(Input::Record(Raw { stamp, body: Body::SwitchIn(_) })) => Some(stamp.tid),
            _ => None,
        })
    }

    /// Releases everything up to `horizon`. Records of one time keep the order that they came in.
    pub fn release(&mut self, horizon: Nanos) -> impl Iterator<Item = Input> {
        // The stable sort merges the sorted runs that the rings deliver in near-linear time.
        self.keys.sort_by_key(|&(time, rank, _)| (time, rank));
        let count = self.keys.partition_point(|&(time, ..)| time <= horizon);
        self.earliest = self.keys.get(count).map(|&(time, ..)| time);
        self.keys.drain(..count).filter_map(|(.., place)| {
            self.vacant.push(place);
            self.places[place as usize].take()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::{StackSnapshot, SwitchSample};

    fn input(time: u64, tid: u32, body: Body) -> Input {
        let stamp = Stamp { time: Nanos(time), tid: Tid(tid), ..Stamp::default() };
        Input::Record(Raw { stamp, body })
    }

    fn released(sorter: &mut Sorter, horizon: u64) -> Vec<u32> {
        let tid = |input| match input {
            Input::Record(Raw { stamp, .. }) | Input::Mapping(stamp, _) => stamp.tid.0,
        };
        sorter.release(Nanos(horizon)).map(tid).collect()
    }

    #[test]
    fn a_record_from_a_later_batch_overtakes_one_that_is_held() {
        let mut sorter = Sorter::default();
        sorter.extend([input(10, 1, Body::SwitchIn(None)), input(30, 3, Body::SwitchIn(None))]);
        assert_eq!(released(&mut sorter, 15), [1]);
        sorter.extend([input(20, 2, Body::SwitchIn(None))]);
        assert_eq!(released(&mut sorter, 30), [2, 3]);
    }

    #[test]
    fn a_sample_precedes_a_switch_of_the_same_time() {
        let sample = SwitchSample { period: 1, fields: None, stack: StackSnapshot::default() };
        let mut sorter = Sorter::default();
        sorter.extend([
            input(5, 2, Body::SwitchOut { preempted: false, departure: None }),
            input(5, 3, Body::SwitchIn(None)),
            input(5, 1, Body::Sample(Box::new(sample))),
        ]);
        assert_eq!(released(&mut sorter, 5), [1, 2, 3]);
    }
}
