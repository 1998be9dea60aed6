//! Finds the runnable waits that a CPU quota held back.
//!
//! The eBPF programs tell which CPUs were throttled, and since when. perf tells only that some quota
//! was refilled. There, the growth of a cgroup's own count of throttled time is shared out among the
//! CPUs on which its threads have waited while none of them ran.

use offtrace_format::{Cpu, EventKind, Nanos, Throttled, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::output::Output;
use super::table::ThreadTable;
use super::turn::{Activity, Turn};
use crate::base::raw::{Hold, Quota, Quotas, Stamp};
use crate::inspect::{Inspector, Question, Request};

/// A thread that has waited for a CPU has its quotas read again, at most this often.
const THREAD_PAUSE: Nanos = Nanos::from_millis(1000);
/// Other CPUs add their throttled time a moment after the refill.
const COUNTING_DELAY: Nanos = Nanos::from_millis(2);
const SWEEP_PAUSE: Nanos = Nanos::from_millis(5000);
/// Stands for the path of a cgroup that the recorder's mounts do not show.
const HIDDEN_CGROUP: &str = "[outside the recorder's container]";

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
    next_sweep: Nanos,
}

impl Throttling {
    /// To be called whenever a thread becomes runnable or gets a CPU.
    #[inline]
    pub fn list(&mut self, tid: Tid, turn: &mut Turn) {
        let may_be_limited = turn.quotas.is_some() || turn.cgroups.is_some();
        if may_be_limited && !std::mem::replace(&mut turn.is_listed, true) {
            self.listed.push(tid);
        }
    }

    /// A thread can be moved to another cgroup, and a quota can be set, without a record.
    pub fn suspect(stamp: &Stamp, turn: &mut Turn, output: &mut Output) {
        if stamp.time >= turn.quotas_asked_at + THREAD_PAUSE {
            turn.quotas_asked_at = stamp.time;
            output.requests.push(Request::Recheck((stamp.pid, stamp.tid, Question::Quotas)));
        }
    }

    pub fn learn<S>(&mut self, stamp: &Stamp, quotas: Quotas, table: &mut ThreadTable<S>) {
        let Quotas { seen: quotas, may_have_more } = quotas;
        let Some(thread) = table.threads.get_mut(&stamp.tid) else { return };
        let ids = quotas.iter().map(|(quota, _)| quota.cgroup_id);
        thread.turn.quotas = (!quotas.is_empty()).then(|| ids.collect());
        thread.turn.has_hidden_cgroups = may_have_more;
        self.list(stamp.tid, &mut thread.turn);
        for (quota, throttled) in quotas {
            let (read_at, unexplained) = (stamp.time, Nanos::ZERO);
            let new = || Group { quota: quota.clone(), throttled, read_at, unexplained };
            self.groups.entry(quota.cgroup_id).or_insert_with(new).quota = quota.clone();
        }
    }

    /// Drops the threads that sleep, and now and then the cgroups that have no threads.
    pub fn tick<S>(&mut self, now: Nanos, table: &mut ThreadTable<S>) {
        self.listed.retain(|tid| {
            table.threads.get_mut(tid).is_some_and(|thread| {
                thread.turn.is_listed &= thread.turn.activity != Activity::Blocked;
                thread.turn.is_listed
            })
        });
        if now >= self.next_sweep && !self.groups.is_empty() {
            self.next_sweep = now + SWEEP_PAUSE;
            let lists = table.threads.values().filter_map(|thread| thread.turn.quotas.as_deref());
            let used: FxHashSet<u64> = lists.flatten().copied().collect();
            self.groups.retain(|id, _| used.contains(id));
        }
    }

    /// The cgroup's quota has held back the stamp's CPU until now.
    pub fn throttled<S>(
        &self,
        stamp: &Stamp,
        hold: Hold,
        table: &mut ThreadTable<S>,
        output: &mut Output,
    ) {
        let Hold { cgroup_id, since, quota, period } = hold;
        let known = self.groups.get(&cgroup_id).map(|group| &group.quota.cgroup);
        for &tid in &self.listed {
            if let Some(turn) = table.threads.get_mut(&tid).map(|thread| &mut thread.turn)
                && turn.cpu == stamp.cpu
                && turn.is_under(cgroup_id)
                // The name of a cgroup that is in sight has been asked for, and is worth waiting for.
                && (known.is_some() || turn.has_hidden_cgroups)
                && let Some(since) = self.waiting_since(turn).map(|began| began.max(since))
                && since < stamp.time
            {
                turn.activity = Activity::Runnable(stamp.time);
                let cgroup = known.cloned().unwrap_or_else(|| HIDDEN_CGROUP.into());
                let throttled = Throttled { since, cgroup, quota, period };
                output.emit(&Stamp { tid, ..*stamp }, EventKind::Throttled(throttled.into()));
            }
        }
    }

    /// Some quota on the host hands out new time.
    pub fn refill<S>(
        &mut self,
        stamp: &Stamp,
        table: &mut ThreadTable<S>,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        let starved = self.starved_queues(stamp.time, table);
        self.read_counts(stamp.time, &starved, inspector);
        for (cgroup_id, mut queues) in starved {
            let Some(group) = self.groups.get_mut(&cgroup_id) else { continue };
            // The shortest first, so that what it leaves goes to the others.
            queues.sort_unstable_by_key(|&(_, length)| length);
            for (left, (_, length)) in (1..=queues.len() as u64).rev().zip(&mut queues) {
                *length = Nanos(length.0.min(group.unexplained.0 / left));
                group.unexplained = group.unexplained - *length;
            }
            let Quota { quota, period, .. } = group.quota;
            for (cpu, length) in queues {
                let hold = Hold { cgroup_id, since: stamp.time - length, quota, period };
                self.throttled(&Stamp { cpu, ..*stamp }, hold, table, output);
            }
        }
    }

    /// For each cgroup, the CPUs on which its threads wait and none runs, with the longest wait.
    fn starved_queues<S>(
        &self,
        now: Nanos,
        table: &ThreadTable<S>,
    ) -> FxHashMap<u64, Vec<(Cpu, Nanos)>> {
        let mut queues = FxHashMap::<(u64, Cpu), (Nanos, bool)>::default();
        for turn in self.listed.iter().filter_map(|tid| Some(&table.threads.get(tid)?.turn)) {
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

    /// This stage runs behind the clock, so a reading tells of the refills until it catches up. A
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
