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

    /// Returns whether that moves a switch, and with it the length of a wait.
    pub fn postpone_to(&mut self, time: Nanos) -> bool {
        let (Self::Record(Raw { stamp, .. }) | Self::Mapping(stamp, _)) = self;
        stamp.time = time;
        matches!(self, Self::Record(Raw { body: Body::SwitchIn | Body::SwitchOut { .. }, .. }))
    }

    /// A coarse clock can give a sample and its switch one time. The sample comes first.
    fn sort_key(&self) -> (Nanos, bool) {
        (self.time(), !matches!(self, Self::Record(Raw { body: Body::Sample(_), .. })))
    }
}

#[derive(Default)]
pub struct Sorter {
    waiting: Vec<Input>,
    earliest: Option<Nanos>,
}

impl Sorter {
    pub fn extend(&mut self, inputs: impl IntoIterator<Item = Input>) {
        let note = |input: &Input| {
            self.earliest = Some(self.earliest.unwrap_or(Nanos::MAX).min(input.time()))
        };
        self.waiting.extend(inputs.into_iter().inspect(note));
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
        self.waiting.iter().filter_map(|input| match input {
            Input::Record(Raw { stamp, body: Body::SwitchIn }) => Some(stamp.tid),
            _ => None,
        })
    }

    /// Releases everything up to `horizon`. Records of one time keep the order that they came in.
    pub fn release(&mut self, horizon: Nanos) -> impl Iterator<Item = Input> {
        // The stable sort merges the sorted runs that the rings deliver in near-linear time.
        self.waiting.sort_by_key(Input::sort_key);
        let count = self.waiting.partition_point(|input| input.time() <= horizon);
        self.earliest = self.waiting.get(count).map(Input::time);
        self.waiting.drain(..count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::{Capture, SwitchSample};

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
        sorter.extend([input(10, 1, Body::SwitchIn), input(30, 3, Body::SwitchIn)]);
        assert_eq!(released(&mut sorter, 15), [1]);
        sorter.extend([input(20, 2, Body::SwitchIn)]);
        assert_eq!(released(&mut sorter, 30), [2, 3]);
    }

    #[test]
    fn a_sample_precedes_a_switch_of_the_same_time() {
        let sample = SwitchSample { period: 1, fields: None, stack: Capture::default() };
        let mut sorter = Sorter::default();
        sorter.extend([
            input(5, 2, Body::SwitchOut { preempted: false }),
            input(5, 3, Body::SwitchIn),
            input(5, 1, Body::Sample(Box::new(sample))),
        ]);
        assert_eq!(released(&mut sorter, 5), [1, 2, 3]);
    }
}
