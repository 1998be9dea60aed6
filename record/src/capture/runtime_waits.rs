//! Has the stacks of interpreted threads read while their waits last.
//!
//! One native site serves many of a runtime's stacks, so a wait needs a reading of its own. The
//! join would ask too late for all but the longest.

use offtrace_format::{Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use crate::probe::{Prober, Request};
use crate::raw::{Body, Raw};
use crate::runtimes::Runtimes;

/// A wait is then read at an age of 3 to 7 ms, which is in time for one of 10.
const ROUND: Nanos = Nanos::from_millis(4);
const LONG: Nanos = Nanos::from_millis(3);
/// The readings keep this mean distance, after a burst.
const READING_INTERVAL: Nanos = Nanos::from_millis(2);
const BURST: Nanos = Nanos::from_millis(1000);
/// Shorter waits are only sampled, with their own allowance.
const SAMPLE_INTERVAL: Nanos = Nanos::from_millis(20);
/// A thread that others wait for may be running, and is read so often while it does.
const RUNNING_INTERVAL: Nanos = Nanos::from_millis(50);

struct Thread {
    pid: Pid,
    last_switch: Nanos,
    is_blocked: bool,
    /// When it blocked, was last read while running, or began to run.
    since: Nanos,
}

pub struct RuntimeWaits {
    prober: Prober,
    runtimes: Runtimes,
    /// Without those whose wait has been read.
    unread: FxHashMap<Tid, Thread>,
    /// A switch-in need not tell its process.
    pids: FxHashMap<Tid, Pid>,
    /// The readings have used up their time until then.
    spent_until: Nanos,
    next_sample: Nanos,
}

impl RuntimeWaits {
    pub fn new(prober: Prober, runtimes: Runtimes) -> Self {
        let (unread, pids, spent_until, next_sample) = Default::default();
        Self { prober, runtimes, unread, pids, spent_until, next_sample }
    }

    /// How soon the rings are to be read again, if that is urgent.
    pub fn round(&self) -> Option<Nanos> {
        (!self.runtimes.is_empty()).then_some(ROUND)
    }

    /// Takes one round's records, which are in order only within each CPU.
    pub fn update(&mut self, records: &[Raw], now: Nanos) {
        if self.runtimes.is_empty() {
            self.pids.clear();
            return self.unread.clear();
        }
        // Looking each process up once in a round keeps the lock out of the loop.
        let mut is_listed = FxHashMap::default();
        for Raw { stamp, body } in records {
            match *body {
                Body::SwitchOut { preempted, .. } => {
                    let list = || self.runtimes.get(stamp.pid).is_some();
                    if *is_listed.entry(stamp.pid).or_insert_with(list) {
                        self.pids.insert(stamp.tid, stamp.pid);
                        self.switch(stamp.tid, stamp.time, !preempted);
                    }
                }
                Body::SwitchIn(_) => self.switch(stamp.tid, stamp.time, false),
                Body::Fork { parent_pid, .. } if parent_pid != stamp.pid => {
                    self.runtimes.inherit(parent_pid, stamp.pid);
                }
                Body::Exit | Body::Comm { by_exec: true, .. } => {
                    (_, _) = (self.pids.remove(&stamp.tid), self.unread.remove(&stamp.tid));
                    if stamp.tid == stamp.pid.leader() {
                        self.runtimes.remove(stamp.pid);
                    }
                }
                _ => {}
            }
        }
        self.request_readings(now);
    }

    fn switch(&mut self, tid: Tid, time: Nanos, is_blocked: bool) {
        let Some(&pid) = self.pids.get(&tid) else { return };
        let fresh = || Thread { pid, last_switch: time, is_blocked, since: time };
        let thread = self.unread.entry(tid).or_insert_with(fresh);
        if time >= thread.last_switch {
            let has_run = !is_blocked && !thread.is_blocked;
            *thread = Thread { since: if has_run { thread.since } else { time }, ..fresh() };
        }
    }

    /// The deeper the readings are in debt, the older a wait has to be. So short ones give way first.
    fn request_readings(&mut self, now: Nanos) {
        let Self { prober, unread, spent_until, next_sample, .. } = self;
        unread.retain(|&tid, thread| {
            let (age, debt) = (now - thread.since, *spent_until - now);
            let least_age = if thread.is_blocked { LONG } else { RUNNING_INTERVAL };
            if age >= least_age + (debt - BURST) {
                *spent_until = now + debt + READING_INTERVAL;
            } else if thread.is_blocked && debt < BURST && *next_sample <= now {
                *next_sample = now + SAMPLE_INTERVAL;
            } else {
                return true;
            }
            prober.request(
                thread.pid,
                tid,
                if thread.is_blocked { Request::Stack(None) } else { Request::Running },
            );
            thread.since = now;
            !thread.is_blocked
        });
        prober.send_requests();
    }
}
