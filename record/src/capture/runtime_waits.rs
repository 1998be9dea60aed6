//! Has the stacks of interpreted threads read while their waits last.
//!
//! One native site serves many of a runtime's stacks, so a wait needs a reading of its own. The
//! join would ask too late for all but the longest.

use offtrace_format::{Nanos, Pid, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::probe::{Prober, Reach, Request};
use crate::raw::{Body, GlobalTid, Raw, SiteKey};
use crate::runtimes::Runtimes;

/// Every wait of this length is to be read.
const LONG: Nanos = Nanos::from_millis(10);
/// One that may become long is read at an age of 3 to 7 ms.
const EARLY: Nanos = Nanos::from_millis(3);
const ROUND: Nanos = Nanos::from_millis(4);
/// The readings of long waits keep this mean distance, after a burst.
const READING_INTERVAL: Nanos = Nanos::from_millis(2);
const BURST: Nanos = Nanos::from_millis(1000);
/// Other waits are only sampled, with their own allowance.
const SAMPLE_INTERVAL: Nanos = Nanos::from_millis(20);
const MAX_SAMPLE_DEBT: Nanos = Nanos::from_millis(5000);
/// A thread that others wait for may be running, and is read so often while it does.
const RUNNING_INTERVAL: Nanos = Nanos::from_millis(50);
/// After so many short waits, a site's next one is no longer expected to be long.
const SHORT_WAITS_TO_TRUST: u8 = 4;
const MAX_SITES: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Thread {
    pid: Pid,
    last_switch: Nanos,
    /// `None` while it runs or could.
    blocked_at: Option<Option<SiteKey>>,
    /// When it began to run, or was last read while it did.
    running_since: Nanos,
}

#[derive(Default)]
struct Site {
    /// Since its last long one.
    short_waits: u8,
    read_at: Nanos,
}

pub struct RuntimeWaits {
    runtimes: Runtimes,
    threads: FxHashMap<Tid, Thread>,
    tids: FxHashMap<GlobalTid, Tid>,
    /// Those that run, or whose wait has not been read.
    unread: FxHashSet<Tid>,
    sites: FxHashMap<(Tid, Option<SiteKey>), Site>,
    /// The readings and the samples have used up their time until then.
    readings_until: Nanos,
    samples_until: Nanos,
}

impl RuntimeWaits {
    pub fn new(runtimes: Runtimes) -> Self {
        let (threads, tids, unread, sites, readings_until, samples_until) = Default::default();
        Self { runtimes, threads, tids, unread, sites, readings_until, samples_until }
    }

    /// How soon the rings are to be read again, if that is urgent.
    pub fn round(&self) -> Option<Nanos> {
        (!self.runtimes.is_empty()).then_some(ROUND)
    }

    /// Takes one round's records, which are in order only within each CPU.
    pub fn update(&mut self, records: &[Raw], now: Nanos, prober: &mut Prober) {
        if self.runtimes.is_empty() {
            (self.threads, self.tids, self.unread, self.sites) = Default::default();
            return;
        }
        // Looking each process up once in a round keeps the lock out of the loop.
        let mut is_listed = FxHashMap::default();
        for Raw { stamp, body } in records {
            match *body {
                Body::SwitchOut { preempted, departure } => {
                    let list = || self.runtimes.get(stamp.pid).is_some();
                    if *is_listed.entry(stamp.pid).or_insert_with(list) {
                        let site = (!preempted).then(|| departure?.site);
                        self.switch(stamp.pid, stamp.tid, stamp.time, site);
                        self.tids.extend(departure.map(|departure| (departure.prev, stamp.tid)));
                    }
                }
                // `/proc` shows no registers of a thread that waits for a CPU.
                Body::Waking { wakee, .. } => {
                    if let Some(&tid) = self.tids.get(&wakee) {
                        self.unblock(tid, stamp.time);
                    }
                }
                Body::SwitchIn(_) => self.unblock(stamp.tid, stamp.time),
                Body::Fork { parent_pid, .. } if parent_pid != stamp.pid => {
                    self.runtimes.inherit(parent_pid, stamp.pid);
                }
                Body::Exit | Body::Comm { by_exec: true, .. } => {
                    self.threads.remove(&stamp.tid);
                    if stamp.tid == stamp.pid.leader() {
                        self.runtimes.remove(stamp.pid);
                    }
                }
                _ => {}
            }
        }
        if self.sites.len().max(self.tids.len()) >= MAX_SITES {
            (self.sites, self.tids) = Default::default();
            self.threads.retain(|_, thread| thread.last_switch + BURST > now);
        }
        self.request_readings(now, prober);
    }

    fn unblock(&mut self, tid: Tid, time: Nanos) {
        if let Some(thread) = self.threads.get(&tid) {
            self.switch(thread.pid, tid, time, None);
        }
    }

    fn switch(&mut self, pid: Pid, tid: Tid, time: Nanos, blocked_at: Option<Option<SiteKey>>) {
        let mut next = Thread { pid, last_switch: time, blocked_at, running_since: time };
        let thread = self.threads.entry(tid).or_insert(next);
        if time < thread.last_switch {
            return;
        }
        match thread.blocked_at.filter(|_| blocked_at.is_none()) {
            Some(key) => {
                let site = self.sites.entry((tid, key)).or_default();
                let is_long = time - thread.last_switch >= LONG;
                site.short_waits = if is_long { 0 } else { site.short_waits.saturating_add(1) };
            }
            None => next.running_since = thread.running_since,
        }
        *thread = next;
        self.unread.insert(tid);
    }

    /// The deeper the readings are in debt, the older a wait has to be, so short ones give way
    /// first. The deeper the samples are, the longer each site goes between two.
    fn request_readings(&mut self, now: Nanos, prober: &mut Prober) {
        let Self { threads, unread, sites, readings_until, samples_until, .. } = self;
        unread.retain(|&tid| {
            let Some(thread) = threads.get_mut(&tid) else { return false };
            let (debt, sample_debt) = (*readings_until - now, *samples_until - now);
            let delay = debt - BURST;
            let Some(key) = thread.blocked_at else {
                if now - thread.running_since >= RUNNING_INTERVAL + delay {
                    (thread.running_since, *readings_until) = (now, now + debt + READING_INTERVAL);
                    prober.request(thread.pid, tid, Request::Running);
                }
                return true;
            };
            let (site, age) = (sites.entry((tid, key)).or_default(), now - thread.last_switch);
            let is_expected = site.short_waits < SHORT_WAITS_TO_TRUST;
            let is_site_due = site.read_at + sample_debt + sample_debt <= now;
            // An older wait is the likelier to be a long one after all.
            let is_sampled = is_site_due || age >= EARLY && sample_debt < BURST;
            if age >= if is_expected { EARLY } else { LONG - ROUND } + delay {
                *readings_until = now + debt + READING_INTERVAL;
            } else if is_sampled && sample_debt < MAX_SAMPLE_DEBT {
                *samples_until = now + sample_debt + SAMPLE_INTERVAL;
            } else {
                return true;
            }
            site.read_at = now;
            prober.request(thread.pid, tid, Request::Stack(Reach::Near));
            false
        });
    }
}
