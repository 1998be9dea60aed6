//! Has the rest of a deep stack read while its wait lasts.
//!
//! The join asks for that too. But it is far behind while it opens a large program, which is when
//! the first waits of that program are sampled.

use offtrace_format::{Nanos, Tid};
use rustc_hash::FxHashMap;

use crate::probe::{Prober, Reach, Request};
use crate::raw::{Body, Raw, Stamp};

const LONG: Nanos = Nanos::from_millis(2);
/// The readings keep this mean distance, after a burst.
const READING_INTERVAL: Nanos = Nanos::from_millis(50);
const BURST: Nanos = Nanos::from_millis(5000);
/// A copy can end early, at a page that was never touched. Most stacks are smaller than this.
const DEEP_BYTES: usize = 8 << 10;

pub struct DeepWaits {
    deep_bytes: usize,
    /// The samples of deep stacks, of threads that have not run since.
    open: FxHashMap<Tid, Stamp>,
    /// The readings have used up their time until then.
    spent_until: Nanos,
}

impl DeepWaits {
    pub fn new(copy_bytes: usize) -> Self {
        let deep_bytes = copy_bytes.clamp(1, DEEP_BYTES);
        Self { deep_bytes, open: FxHashMap::default(), spent_until: Nanos::ZERO }
    }

    /// Takes one round's records, which are in order only within each ring.
    pub fn update(&mut self, records: &[Raw], now: Nanos, prober: &mut Prober) {
        if self.spent_until >= now + BURST {
            return self.open.clear();
        }
        for Raw { stamp, body } in records {
            if matches!(body, Body::Sample(of) if of.stack.memory.len() >= self.deep_bytes) {
                self.open.insert(stamp.tid, *stamp);
            }
        }
        if self.open.is_empty() {
            return;
        }
        for Raw { stamp, body } in records {
            if matches!(body, Body::SwitchIn(_) | Body::SwitchOut { preempted: true, .. })
                && self.open.get(&stamp.tid).is_some_and(|sample| sample.time <= stamp.time)
            {
                self.open.remove(&stamp.tid);
            }
        }
        for (tid, sample) in self.open.extract_if(|_, sample| sample.time + LONG <= now) {
            if self.spent_until < now + BURST {
                self.spent_until = self.spent_until.max(now) + READING_INTERVAL;
                prober.request(sample.pid, tid, Request::Stack(Reach::Far));
            }
        }
    }
}
