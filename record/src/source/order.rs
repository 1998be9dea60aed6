//! Puts the records of all rings into one time order.

use offtrace_format::Nanos;

use crate::base::raw::{Body, Raw};

/// A record is stamped a moment before it shows in its ring, and a virtual CPU can be paused in
/// between. So nothing is released until every ring has been read this much later.
const SLACK: Nanos = Nanos::from_millis(10);

#[derive(Clone, Copy)]
struct SortKey {
    /// Twice the time, plus 1 unless it describes another record of that time.
    order: u64,
    list: u32,
    position: u32,
}

#[derive(Default)]
struct HeldList {
    records: Vec<Raw>,
    unreleased: usize,
}

/// Records are large, so they stay in the lists that they came in, and only their keys are sorted.
#[derive(Default)]
pub struct Sorter {
    lists: Vec<HeldList>,
    vacant: Vec<u32>,
    keys: Vec<SortKey>,
    emptied: Vec<Vec<Raw>>,
    held_records: usize,
    earliest: Option<u64>,
}

impl Sorter {
    pub fn add(&mut self, records: Vec<Raw>) {
        if records.is_empty() {
            return self.emptied.push(records);
        }
        let list = self.vacant.pop().unwrap_or_else(|| {
            self.lists.push(HeldList::default());
            self.lists.len() as u32 - 1
        });
        let key = |(position, raw): (u32, &Raw)| {
            let order = order_of(raw.stamp.time) - u64::from(describes_another(&raw.body));
            SortKey { order, list, position }
        };
        self.keys.extend((0..records.len() as u32).zip(&records).map(key));
        let added = &self.keys[self.keys.len() - records.len()..];
        self.earliest = added.iter().map(|key| key.order).chain(self.earliest).min();
        self.held_records += records.capacity();
        self.lists[list as usize] = HeldList { unreleased: records.len(), records };
    }

    /// How far it is safe to release when the rings have been read up to `complete_until`.
    pub fn horizon(complete_until: Nanos) -> Nanos {
        complete_until - SLACK
    }

    /// Without what the records point to. A list is held until its last record is released.
    pub fn held_bytes(&self) -> usize {
        self.held_records * size_of::<Raw>() + 2 * size_of_val(&self.keys[..])
    }

    pub fn has_any_until(&self, horizon: Nanos) -> bool {
        self.earliest.is_some_and(|earliest| earliest <= order_of(horizon))
    }

    /// Releases everything up to `horizon`. Records of one time keep the order that they came in.
    pub fn release<E>(
        &mut self,
        horizon: Nanos,
        mut process: impl FnMut(Raw) -> Result<(), E>,
    ) -> Result<(), E> {
        // The stable sort merges the sorted runs that the rings deliver in near-linear time.
        self.keys.sort_by_key(|key| key.order);
        let count = self.keys.partition_point(|key| key.order <= order_of(horizon));
        self.earliest = self.keys.get(count).map(|key| key.order);
        for key in self.keys.drain(..count) {
            let list = &mut self.lists[key.list as usize];
            let held = &mut list.records[key.position as usize];
            let raw =
                Raw { stamp: held.stamp, body: std::mem::replace(&mut held.body, Body::Member) };
            list.unreleased -= 1;
            if list.unreleased == 0 {
                // What is left owns nothing, and dropping would still look at each.
                // SAFETY: a length of 0 exposes no element.
                unsafe { list.records.set_len(0) };
                self.held_records -= list.records.capacity();
                self.emptied.push(std::mem::take(&mut list.records));
                self.vacant.push(key.list);
            }
            process(raw)?;
        }
        Ok(())
    }

    pub fn take_emptied_lists(&mut self) -> impl Iterator<Item = Vec<Raw>> {
        self.emptied.drain(..)
    }
}

#[inline]
fn order_of(time: Nanos) -> u64 {
    time.0.saturating_mul(2) | 1
}

#[inline]
fn describes_another(body: &Body) -> bool {
    use Body::{Resumed, Sample, SampledIn, SocketDescribed, WakerStack};
    matches!(body, Sample(_) | WakerStack(..) | Resumed(_) | SampledIn(_) | SocketDescribed(_))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use offtrace_format::Tid;

    use super::*;
    use crate::base::raw::Stamp;

    fn record(time: u64, tid: u32, body: Body) -> Raw {
        Raw { stamp: Stamp { time: Nanos(time), tid: Tid(tid), ..Stamp::default() }, body }
    }

    fn released(sorter: &mut Sorter, horizon: u64) -> Vec<u32> {
        let mut tids = Vec::new();
        let Ok(()) = sorter.release(Nanos(horizon), |raw| {
            tids.push(raw.stamp.tid.0);
            Ok::<_, Infallible>(())
        });
        tids
    }

    #[test]
    fn a_record_from_a_later_batch_overtakes_one_that_is_held() {
        let mut sorter = Sorter::default();
        sorter.add(vec![record(10, 1, Body::SwitchIn(None)), record(30, 3, Body::SwitchIn(None))]);
        assert_eq!(released(&mut sorter, 15), [1]);
        sorter.add(vec![record(20, 2, Body::SwitchIn(None))]);
        assert_eq!(released(&mut sorter, 30), [2, 3]);
        assert_eq!((sorter.held_bytes(), sorter.take_emptied_lists().count()), (0, 2));
    }

    #[test]
    fn a_stack_precedes_a_switch_of_the_same_time() {
        let mut sorter = Sorter::default();
        sorter.add(vec![
            record(5, 2, Body::SwitchOut { preempted: false, departure: None }),
            record(5, 3, Body::SwitchIn(None)),
            record(5, 1, Body::Resumed(None)),
        ]);
        assert_eq!(released(&mut sorter, 5), [1, 2, 3]);
    }
}
