//! Follows the latest switches, to have waits read while they last. The later stages run at least
//! 10 ms behind the clock, and far more while they open a large program.

use offtrace_format::{Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use super::budget::{self, Budget};
use crate::base::dense_map::DenseMap;
use crate::base::raw::{Body, GlobalTid, Raw, SiteKey, Stamp};
use crate::inspect::request::{Asked, Question, Reach};
use crate::inspect::runtimes::Runtimes;
use crate::source::verdicts::{Verdict, Verdicts};

/// One native site serves many of a runtime's stacks, so every wait of this length is to be read.
const LONG: Nanos = Nanos::from_millis(10);
/// One that may become long is read at an age of 3 to 7 ms.
const EARLY: Nanos = Nanos::from_millis(3);
pub const RUNTIME_ROUND: Nanos = Nanos::from_millis(4);
/// After so many short waits, a site's next one is no longer expected to be long.
const SHORT_WAITS_TO_TRUST: u8 = 4;
/// A thread that others wait for may be running, and is read so often while it does.
const RUNNING_INTERVAL: Nanos = Nanos::from_millis(50);
/// The age at which the rest of a deep stack is read.
const DEEP_AGE: Nanos = Nanos::from_millis(2);
/// A copy can end early, at a page that was never touched. Most stacks are smaller than this.
const DEEP_BYTES: usize = 8 << 10;
/// A sample of switches misses a rare site, however much time is spent there. A wait of this age is
/// read instead.
const SPARSE_AGE: Nanos = Nanos(500_000);
/// A switch is remembered until the later stages have come that far.
const SWITCH_LIFE: Nanos = Nanos::from_millis(1000);
const MAX_SITES: usize = 1 << 14;

#[derive(Clone, Copy, Default)]
struct LastSwitch {
    pid: Pid,
    time: Nanos,
    /// `None` while it runs or could.
    blocked_at: Option<Option<SiteKey>>,
    /// When it last became runnable.
    unblocked_at: Nanos,
    /// When it began to run, or was last read while it did.
    running_since: Nanos,
    deep_sample_at: Option<Nanos>,
    is_interpreted: bool,
    is_unread: bool,
}

#[derive(Default)]
struct SiteHistory {
    /// Since its last long one.
    short_waits: u8,
    read_at: Nanos,
}

pub struct OpenWaits {
    runtimes: Runtimes,
    verdicts: Verdicts,
    deep_bytes: usize,
    switches: DenseMap<Tid, LastSwitch>,
    /// The threads that have switched in this round, or that may yet need a reading.
    unread: Vec<Tid>,
    /// `None` where a wake-up names its thread as the switches do.
    local_tids: Option<FxHashMap<GlobalTid, Tid>>,
    sites: FxHashMap<(Tid, Option<SiteKey>), SiteHistory>,
    next_sweep: Nanos,
}

impl OpenWaits {
    pub fn new(
        runtimes: Runtimes,
        verdicts: Verdicts,
        copy_bytes: usize,
        has_global_ids: bool,
    ) -> Self {
        let (switches, unread, sites, next_sweep) = Default::default();
        let (deep_bytes, local_tids) =
            (copy_bytes.clamp(1, DEEP_BYTES), has_global_ids.then(FxHashMap::default));
        Self { runtimes, verdicts, deep_bytes, switches, unread, local_tids, sites, next_sweep }
    }

    /// Takes one round's records, which are in order only within each ring.
    pub fn observe(&mut self, records: &[Raw]) {
        let has_runtimes = !self.runtimes.is_empty();
        for Raw { stamp, body } in records {
            match body {
                Body::SwitchOut { preempted, departure } => {
                    self.switch(stamp, (!preempted).then(|| departure.as_ref()?.site));
                    if let (Some(tids), Some(departure), true) =
                        (&mut self.local_tids, departure, has_runtimes)
                    {
                        tids.insert(departure.prev, stamp.tid);
                    }
                }
                Body::SwitchIn(_) => self.switch(stamp, None),
                // `/proc` shows no registers of a thread that waits for a CPU.
                Body::Waking { wakee, .. } if has_runtimes => {
                    let tid = self
                        .local_tids
                        .as_ref()
                        .map_or(Some(Tid(wakee.0)), |tids| tids.get(wakee).copied());
                    if let Some(tid) =
                        tid.filter(|tid| self.switches.get(tid).is_some_and(|of| of.is_interpreted))
                    {
                        self.switch(&Stamp { pid: Pid(0), tid, ..*stamp }, None);
                    }
                }
                Body::Sample(sample) if sample.stack.memory.len() >= self.deep_bytes => {
                    self.entry(stamp).deep_sample_at = Some(stamp.time);
                }
                &Body::Fork { parent_pid, .. } if has_runtimes && parent_pid != stamp.pid => {
                    self.runtimes.inherit(parent_pid, stamp.pid);
                }
                Body::Exit | Body::Comm { by_exec: true, .. } => {
                    self.switch(stamp, None);
                    if has_runtimes && stamp.tid == stamp.pid.leader() {
                        self.runtimes.remove(stamp.pid);
                    }
                    if matches!(body, Body::Exit) {
                        self.entry(stamp).pid = Pid(0);
                    }
                }
                _ => {}
            }
        }
    }

    /// The threads that may have switched since the last round, and when they last did.
    pub fn latest_switches(&self) -> impl Iterator<Item = (Tid, Nanos)> {
        self.unread.iter().filter_map(|tid| Some((*tid, self.last_switch(*tid)?)))
    }

    /// `None` if that was long ago.
    pub fn last_switch(&self, tid: Tid) -> Option<Nanos> {
        self.switches.get(&tid).map(|last| last.time)
    }

    #[inline]
    fn entry(&mut self, stamp: &Stamp) -> &mut LastSwitch {
        let new = || LastSwitch { running_since: stamp.time, ..LastSwitch::default() };
        let last = self.switches.get_or_insert_with(stamp.tid, new);
        if stamp.pid != Pid(0) {
            last.pid = stamp.pid;
        }
        if !std::mem::replace(&mut last.is_unread, true) {
            self.unread.push(stamp.tid);
        }
        last
    }

    #[inline]
    fn switch(&mut self, stamp: &Stamp, blocked_at: Option<Option<SiteKey>>) {
        let (last, time) = (self.entry(stamp), stamp.time);
        if blocked_at.is_none() {
            last.unblocked_at = last.unblocked_at.max(time);
        }
        if time < last.time {
            return;
        }
        let began = std::mem::replace(&mut last.time, time);
        let Some(key) =
            std::mem::replace(&mut last.blocked_at, blocked_at).filter(|_| blocked_at.is_none())
        else {
            return;
        };
        last.running_since = time;
        if last.is_interpreted {
            let site = self.sites.entry((stamp.tid, key)).or_default();
            site.short_waits =
                if time - began >= LONG { 0 } else { site.short_waits.saturating_add(1) };
        }
    }

    /// Adds the readings that are due to `due`.
    pub fn choose_readings(
        &mut self,
        now: Nanos,
        has_sparse_stacks: bool,
        budget: &mut Budget,
        due: &mut Vec<Asked>,
    ) {
        let Self { runtimes, verdicts, switches, unread, sites, .. } = self;
        let has_runtimes = !runtimes.is_empty();
        unread.retain(|&tid| {
            let Some(last) = switches.get_mut(&tid) else { return false };
            last.is_interpreted = has_runtimes && runtimes.get(last.pid).is_some();
            let is_sparse = has_sparse_stacks && verdicts.is(tid, Verdict::Target);
            let choice = match last.blocked_at {
                Some(key) => {
                    let wait = BlockedWait { last, now };
                    wait.choose(is_sparse, || sites.entry((tid, key)).or_default(), budget)
                }
                None if last.is_interpreted => {
                    if now - last.running_since >= RUNNING_INTERVAL + budget.runtime_delay(now)
                        && budget.spend(budget::RUNTIME_STACK, now)
                    {
                        last.running_since = now;
                        due.push((last.pid, tid, Question::Running));
                    }
                    Choice::Later
                }
                None => Choice::Never,
            };
            if let Choice::Now(question) = choice {
                last.deep_sample_at = None;
                due.push((last.pid, tid, question));
            }
            last.is_unread = matches!(choice, Choice::Later);
            last.is_unread
        });
        self.sweep(now);
    }

    fn sweep(&mut self, now: Nanos) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWITCH_LIFE;
        let Self { switches, sites, local_tids, .. } = self;
        if sites.len().max(local_tids.as_ref().map_or(0, FxHashMap::len)) >= MAX_SITES {
            sites.clear();
            local_tids.iter_mut().for_each(FxHashMap::clear);
        }
        switches.retain(|&tid, last| {
            let is_kept = last.is_unread || last.time + SWITCH_LIFE > now;
            // Its wait is a long one.
            if let Some(key) = last.blocked_at.filter(|_| !is_kept) {
                sites.remove(&(tid, key));
            }
            is_kept
        });
    }
}

#[derive(Clone, Copy)]
enum Choice {
    Now(Question),
    Later,
    Never,
}

struct BlockedWait<'a> {
    last: &'a LastSwitch,
    now: Nanos,
}

impl BlockedWait<'_> {
    fn choose<'s>(
        &self,
        is_sparse: bool,
        site: impl FnOnce() -> &'s mut SiteHistory,
        budget: &mut Budget,
    ) -> Choice {
        let Self { last, now } = *self;
        let age = now - last.time;
        let is_deep = last.deep_sample_at.is_some_and(|sampled| sampled > last.unblocked_at);
        if is_deep && age >= DEEP_AGE && budget.spend(budget::DEEP_STACK, now) {
            return Choice::Now(Question::Stack(Reach::Far));
        } else if !last.is_interpreted && !is_sparse {
            return if is_deep && age < DEEP_AGE { Choice::Later } else { Choice::Never };
        }
        let (site, pause) = (site(), budget.sample_pause(now));
        let is_site_due = site.read_at + pause <= now;
        let question = if last.is_interpreted {
            let long =
                if site.short_waits < SHORT_WAITS_TO_TRUST { EARLY } else { LONG - RUNTIME_ROUND };
            let is_long = age >= long + budget.runtime_delay(now);
            // An older wait is the likelier to be a long one after all.
            let is_sampled = !is_deep && is_site_due || age >= EARLY && pause == Nanos::ZERO;
            match is_long {
                true if budget.spend(budget::RUNTIME_STACK, now) => {}
                false if is_sampled && budget.spend(budget::SAMPLE, now) => {}
                _ => return Choice::Later,
            }
            Question::Stack(Reach::Near)
        } else if age < SPARSE_AGE || is_deep && age < DEEP_AGE {
            return Choice::Later;
        } else if is_site_due && budget.spend(budget::SAMPLE, now) {
            Question::Thread
        } else {
            return Choice::Never;
        };
        site.read_at = now;
        Choice::Now(question)
    }
}
