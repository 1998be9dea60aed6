//! Has `/proc` read for the waits that last, while the perf capture samples its stacks.
//!
//! A sample of switches misses a rare site, however much time is spent there. A wait that is still
//! open after a millisecond can be read instead.

use offtrace_format::{Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use crate::probe::{Prober, Request};
use crate::raw::{Body, Departure, Raw, SiteKey};
use crate::verdicts::{Verdict, Verdicts};

/// How often the open waits are looked at, while there is time for all readings.
const ROUND: Nanos = Nanos(1_500_000);
const LONG: Nanos = Nanos(500_000);
/// The readings keep this mean distance, after a burst.
const READING_INTERVAL: Nanos = Nanos::from_millis(20);
const BURST: Nanos = Nanos::from_millis(2000);
const MAX_DEBT: Nanos = Nanos::from_millis(10_000);
const MAX_SITES: usize = 1 << 14;

pub struct LongWaits {
    prober: Prober,
    /// Each thread's last switch, with its process and site if it blocked there.
    last_switches: FxHashMap<Tid, (Nanos, Option<(Pid, SiteKey)>)>,
    read_at: FxHashMap<(Tid, SiteKey), Nanos>,
    /// The readings have used up their time until then.
    spent_until: Nanos,
}

impl LongWaits {
    pub fn new(prober: Prober) -> Self {
        let (last_switches, read_at) = Default::default();
        Self { prober, last_switches, read_at, spent_until: Nanos::ZERO }
    }

    /// Takes one round's records, which are in order only within each CPU.
    pub fn observe(&mut self, records: &[Raw]) {
        for Raw { stamp, body } in records {
            let wait = match body {
                Body::SwitchOut { preempted: false, departure: Some(Departure { site, .. }) } => {
                    site.map(|site| (stamp.pid, site))
                }
                Body::SwitchIn(_) | Body::SwitchOut { .. } => None,
                _ => continue,
            };
            let last = self.last_switches.entry(stamp.tid).or_default();
            if last.0 <= stamp.time {
                *last = (stamp.time, wait);
            }
        }
    }

    /// The deeper the readings are in debt, the longer each site goes between two. So frequent sites
    /// give way first.
    pub fn request_readings(&mut self, now: Nanos, verdicts: &Verdicts) {
        if self.read_at.len() >= MAX_SITES {
            self.read_at.clear();
        }
        self.last_switches.retain(|&tid, &mut (since, wait)| {
            let Some((pid, site)) = wait else { return false };
            if since + LONG > now {
                return true;
            }
            let debt = self.spent_until - now;
            if debt < MAX_DEBT && verdicts.is(tid, Verdict::Target) {
                let read_at = self.read_at.entry((tid, site)).or_default();
                if *read_at + Nanos((debt - BURST).0 / 4) <= now {
                    (*read_at, self.spent_until) = (now, now + debt + READING_INTERVAL);
                    self.prober.request(pid, tid, Request::Thread);
                }
            }
            false
        });
        self.prober.send_requests();
    }

    /// How soon the rings are to be read again, if that is urgent.
    pub fn round(&self, now: Nanos) -> Option<Nanos> {
        (self.spent_until < now + BURST).then_some(ROUND)
    }

    pub fn forget_open_waits(&mut self) {
        self.last_switches.clear();
    }
}
