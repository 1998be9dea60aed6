//! Finds the runnable waits that a CPU quota held back.
//!
//! The eBPF programs tell which CPUs were throttled, and since when. perf tells only that some quota
//! was refilled. There, the growth of a cgroup's own count of throttled time is shared out among the
//! CPUs on which its threads have waited while none of them ran.

use offtrace_format::{Cpu, EventKind, Nanos, Throttled, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::output::Output;
use super::tasks::Tasks;
use super::turn::{Activity, Turn};
use crate::probe::{Inspector, Request};
use crate::raw::{Quota, Stamp};

/// A thread that has waited for a CPU has its quotas read again, at most this often.
const THREAD_PAUSE: Nanos = Nanos::from_millis(1000);
/// Each such reading has this much time to itself, with some saved up for a burst.
const READING_PAUSE: Nanos = Nanos::from_millis(10);
const READING_BURST: Nanos = Nanos::from_millis(2000);
/// Other CPUs add their throttled time a moment after the refill.
const COUNTING_DELAY: Nanos = Nanos::from_millis(2);
const SWEEP_PAUSE: Nanos = Nanos::from_millis(5000);

struct Group {
    quota: Quota,
    /// The cgroup's own count, and when that was read.
    throttled: Nanos,
    read_at: Nanos,
    /// What the count had grown by, and no wait has been given yet.
    unexplained: Nanos,
}

#[derive(Default)]
pub struct Throttling {
    groups: FxHashMap<u64, Group>,
    /// Threads under a quota that may be running or runnable.
    listed: Vec<Tid>,
    /// A wait that began earlier may have ended unseen.
    pub lost_until: Nanos,
    readings_until: Nanos,
    next_sweep: Nanos,
}

impl Throttling {
    /// To be called whenever a thread becomes runnable or gets a CPU.
    #[inline]
    pub fn list(&mut self, tid: Tid, turn: &mut Turn) {
        if turn.quotas.is_some() && !std::mem::replace(&mut turn.is_listed, true) {
            self.listed.push(tid);
        }
    }

    /// A thread can be moved to another cgroup, and a quota can be set, without a record.
    pub fn suspect(&mut self, stamp: &Stamp, turn: &mut Turn, inspector: &mut dyn Inspector) {
        if stamp.time >= turn.quotas_asked_at + THREAD_PAUSE && self.readings_until < stamp.time {
            self.readings_until =
                self.readings_until.max(stamp.time - READING_BURST) + READING_PAUSE;
            turn.quotas_asked_at = stamp.time;
            inspector.request(stamp.pid, stamp.tid, Request::Quotas);
        }
    }

    pub fn learn(&mut self, stamp: &Stamp, quotas: Box<[(Quota, Nanos)]>, tasks: &mut Tasks) {
        let Some(thread) = tasks.threads.get_mut(&stamp.tid) else { return };
        let ids = quotas.iter().map(|(quota, _)| quota.cgroup_id);
        thread.turn.quotas = (!quotas.is_empty()).then(|| ids.collect());
        self.list(stamp.tid, &mut thread.turn);
        for (quota, throttled) in quotas {
            let (read_at, unexplained) = (stamp.time, Nanos::ZERO);
            let new = || Group { quota: quota.clone(), throttled, read_at, unexplained };
            self.groups.entry(quota.cgroup_id).or_insert_with(new).quota = quota.clone();
        }
    }

    /// Drops the threads that sleep, and now and then the cgroups that have no threads.
    pub fn tick(&mut self, now: Nanos, tasks: &mut Tasks) {
        self.listed.retain(|tid| {
            tasks.threads.get_mut(tid).is_some_and(|thread| {
                thread.turn.is_listed &= thread.turn.activity != Activity::Blocked;
                thread.turn.is_listed
            })
        });
        if now >= self.next_sweep && !self.groups.is_empty() {
            self.next_sweep = now + SWEEP_PAUSE;
            let lists = tasks.threads.values().filter_map(|thread| thread.turn.quotas.as_deref());
            let used: FxHashSet<u64> = lists.flatten().copied().collect();
            self.groups.retain(|id, _| used.contains(id));
        }
    }

    /// The cgroup's quota has held back the stamp's CPU from `since` until now.
    pub fn throttled(
        &self,
        stamp: &Stamp,
        (cgroup_id, since): (u64, Nanos),
        tasks: &mut Tasks,
        output: &mut Output,
    ) {
        let Some(Group { quota, .. }) = self.groups.get(&cgroup_id) else { return };
        for &tid in &self.listed {
            if let Some(turn) = tasks.threads.get_mut(&tid).map(|thread| &mut thread.turn)
                && turn.cpu == stamp.cpu
                && turn.is_under(cgroup_id)
                && let Some(since) = self.waiting_since(turn).map(|began| began.max(since))
                && since < stamp.time
            {
                turn.activity = Activity::Runnable(stamp.time);
                let Quota { cgroup, quota, period, .. } = quota.clone();
                let throttled = Throttled { since, cgroup, quota, period };
                output.emit(&Stamp { tid, ..*stamp }, EventKind::Throttled(throttled.into()));
            }
        }
    }

    /// Some quota on the host hands out new time.
    pub fn refill(
        &mut self,
        stamp: &Stamp,
        tasks: &mut Tasks,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        let starved = self.starved_queues(stamp.time, tasks);
        self.read_counts(stamp.time, &starved, inspector);
        for (cgroup_id, mut queues) in starved {
            let Some(group) = self.groups.get_mut(&cgroup_id) else { continue };
            // The shortest first, so that what it leaves goes to the others.
            queues.sort_unstable_by_key(|&(_, length)| length);
            for (left, (_, length)) in (1..=queues.len() as u64).rev().zip(&mut queues) {
                *length = Nanos(length.0.min(group.unexplained.0 / left));
                group.unexplained = group.unexplained - *length;
            }
            for (cpu, length) in queues {
                self.throttled(
                    &Stamp { cpu, ..*stamp },
                    (cgroup_id, stamp.time - length),
                    tasks,
                    output,
                );
            }
        }
    }

    /// For each cgroup, the CPUs on which its threads wait and none runs, with the longest wait.
    fn starved_queues(&self, now: Nanos, tasks: &Tasks) -> FxHashMap<u64, Vec<(Cpu, Nanos)>> {
        let mut queues = FxHashMap::<(u64, Cpu), (Nanos, bool)>::default();
        for turn in self.listed.iter().filter_map(|tid| Some(&tasks.threads.get(tid)?.turn)) {
            for &id in turn.quotas.iter().filter(|_| !turn.is_real_time).flat_map(|ids| ids.iter())
            {
                let (longest, runs) = queues.entry((id, turn.cpu)).or_default();
                *longest = (*longest).max(now - self.waiting_since(turn).unwrap_or(now));
                *runs |= turn.activity == Activity::Running;
            }
        }
        let mut starved = FxHashMap::<u64, Vec<_>>::default();
        for ((id, cpu), (longest, runs)) in queues {
            if !runs && longest > Nanos::ZERO {
                starved.entry(id).or_default().push((cpu, longest));
            }
        }
        starved
    }

    /// The join runs behind the clock, so a reading tells of the refills until it catches up. A
    /// cgroup is also read once in each period, so that no old growth is put down to a new wait.
    fn read_counts(
        &mut self,
        now: Nanos,
        starved: &FxHashMap<u64, Vec<(Cpu, Nanos)>>,
        inspector: &mut dyn Inspector,
    ) {
        let is_due = |id: &u64, group: &Group| match starved.contains_key(id) {
            true => group.read_at < now + COUNTING_DELAY,
            false => group.read_at + Nanos(group.quota.period.0 / 2) < now,
        };
        let due = self.groups.iter_mut().filter(|(id, group)| is_due(id, group));
        let due: Vec<&mut Group> = due.map(|(_, group)| group).collect();
        if due.is_empty() {
            return;
        }
        let folders = due.iter().map(|group| group.quota.folder.clone()).collect();
        let (read_at, counts) = inspector.throttled_times(folders).unwrap_or((now, Vec::new()));
        for (at, group) in due.into_iter().enumerate() {
            let count = counts.get(at).copied().flatten().unwrap_or(group.throttled);
            let kept = if now <= group.read_at { group.unexplained } else { Nanos::ZERO };
            group.unexplained = kept + (count - group.throttled);
            (group.throttled, group.read_at) = (count, read_at);
        }
    }

    pub fn waiting_since(&self, turn: &Turn) -> Option<Nanos> {
        match turn.activity {
            Activity::Runnable(since) if since >= self.lost_until => Some(since),
            _ => None,
        }
    }
}
