//! Finds workers that may take their jobs from one list, and jobs that may have waited for a slot.
//!
//! While such a list has jobs, all of its workers are busy. If some of them get done sooner, they
//! take over from the others. Under this doubt the others are sped up to an even share of the work.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{List, PoolIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::common::pools::Pools;
use crate::compute::replay::doubt::Doubt;
use crate::compute::replay::script::{Ending, Pause, Script, Scripts, Speedup};
use crate::model::catalog::Catalog;
use crate::stacks::classify::roles::Role;

/// A shorter wait for another thread is the handing over of the next job.
const MIN_IDLE: Nanos = Nanos::from_millis(3);
/// How busy the slots must have been while there were jobs left.
const MIN_UTILIZATION: f64 = 0.75;
/// A worker that began so many waits after another had run out of work had jobs of its own.
const MIN_OWN_WAITS: usize = 4;

/// Those that may share a list: one creator's processes, or one pool of its threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Team {
    creator: Option<ThreadIx>,
    pool: Option<PoolIx>,
}

/// A time in which a worker was never idle, or the whole life of a process that is one job.
#[derive(Clone, Copy)]
struct Stint {
    thread: ThreadIx,
    time: Interval,
    is_one_job: bool,
}

/// What is left to do once the waits are shortened, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Load {
    total: f64,
    on_cpu: f64,
    /// The longest piece that cannot be divided.
    longest: f64,
    is_shortened: bool,
}

struct Planner<'a> {
    scripts: &'a Scripts,
    children: List<ThreadIx, Vec<ThreadIx>>,
    remainder: f64,
    cpus: u64,
    speedups: Vec<(ThreadIx, Speedup)>,
    /// How much more each thread might get to do.
    gains: Vec<(ThreadIx, Nanos)>,
}

pub fn mark(scripts: &mut Scripts, catalog: &Catalog, pools: &Pools, remainder: f64, cpus: u64) {
    let mut children: List<ThreadIx, Vec<_>> =
        scripts.threads.values().map(|_| Vec::new()).collect();
    let mut teams = FxHashMap::<Team, Vec<Stint>>::default();
    // A span is one job, and takes as long on any worker.
    for (thread, script) in scripts.threads.iter().filter(|(_, it)| !it.has_spans) {
        let (creator, process) = (script.creator, catalog.threads[thread].process);
        creator.into_iter().for_each(|creator| children[creator].push(thread));
        let is_process = creator.is_some_and(|it| catalog.threads[it].process != process);
        let team = Team { creator, pool: (!is_process).then(|| pools.of(thread)) };
        teams.entry(team).or_default().extend(stints(scripts, thread, is_process));
    }
    let (speedups, gains) = Default::default();
    let mut planner = Planner { scripts, children, remainder, cpus, speedups, gains };
    for (team, mut all) in teams {
        // The thread that starts the others may take jobs too.
        if let Some(creator) = team.creator.filter(|&it| team.pool == Some(pools.of(it))) {
            all.extend(stints_beside(scripts, creator, &all));
        }
        all.sort_by_key(|stint| (stint.time.start, stint.thread));
        let mut end = Nanos::ZERO;
        let overlaps = |before: &Stint, next: &Stint| {
            end = end.max(before.time.end);
            next.time.start < end
        };
        all.chunk_by(overlaps).for_each(|batch| planner.share(batch));
    }
    let Planner { speedups, gains, .. } = planner;
    for (thread, speedup) in speedups {
        scripts.threads[thread].add_speedup(speedup);
        scripts.doubts.insert(Doubt::SharedJobs);
    }
    for (thread, gain) in gains {
        scripts.threads[thread].work_taken_over += gain;
    }
}

fn stints(scripts: &Scripts, thread: ThreadIx, is_process: bool) -> Vec<Stint> {
    let script = &scripts.threads[thread];
    let is_idle = |pause: &&Pause| match pause.ending {
        // A job that waits for its own children is busy.
        Ending::Thread(waker) if is_process && scripts.threads[waker].creator == Some(thread) => {
            false
        }
        Ending::Thread(_) => scripts.role(pause) != Some(Role::Exclusion),
        Ending::Retry(_) => true,
        Ending::Timeout | Ending::Outside => scripts.role(pause) == Some(Role::Idle),
    };
    let idle = script.pauses.iter().filter(is_idle).filter(|pause| pause.blocked() >= MIN_IDLE);
    let (mut start, mut found) = (script.life.start, Vec::new());
    for (end, next) in idle.map(|it| (it.start, it.end)).chain([(script.life.end, Nanos::MAX)]) {
        let time = Interval { start: std::mem::replace(&mut start, next), end };
        let is_one_job = is_process && time == script.life;
        found.extend((time.length() >= MIN_IDLE).then_some(Stint { thread, time, is_one_job }));
    }
    found
}

/// The stints in which a creator was busy for a good part of its workers' time.
fn stints_beside(scripts: &Scripts, creator: ThreadIx, workers: &[Stint]) -> Vec<Stint> {
    let start = workers.iter().map(|stint| stint.time.start).min().unwrap_or_default();
    let end = workers.iter().map(|stint| stint.time.end).max().unwrap_or_default();
    let mut own = stints(scripts, creator, false);
    own.iter_mut().for_each(|stint| stint.time = stint.time.within(Interval { start, end }));
    own.retain(|stint| stint.time.length().0 * 2 > (end - start).0);
    own
}

/// Gives each stint the slot that was freed last. Returns the stints of each slot.
fn assign_slots(batch: &[Stint]) -> Vec<Vec<Stint>> {
    let (mut slots, mut free) = (Vec::<Vec<Stint>>::new(), Vec::new());
    let mut taken = std::collections::BTreeSet::<(Nanos, usize)>::new();
    for &stint in batch {
        while taken.first().is_some_and(|&(end, _)| end <= stint.time.start) {
            free.extend(taken.pop_first().map(|(_, slot)| slot));
        }
        let slot = free.pop().unwrap_or(slots.len());
        slots.resize_with(slots.len().max(slot + 1), Vec::new);
        slots[slot].push(stint);
        taken.insert((stint.time.end, slot));
    }
    slots
}

fn pauses_in(script: &Script, time: Interval) -> &[Pause] {
    let later = &script.pauses[script.pauses.partition_point(|it| it.start < time.start)..];
    &later[..later.partition_point(|it| it.start < time.end)]
}

impl Planner<'_> {
    /// `batch` are stints that overlap, in the order of their starts.
    fn share(&mut self, batch: &[Stint]) {
        let slots = assign_slots(batch);
        if slots.len() < 2 || !self.may_share_a_list(batch, slots.len()) {
            return;
        }
        let loads = Vec::from_iter(slots.iter().map(|stints| self.load_of_slot(stints)));
        if !loads.iter().any(|load| load.is_shortened) {
            return;
        }
        let sum = |part: fn(&Load) -> f64| loads.iter().map(part).sum::<f64>();
        let even_share = f64::max(
            sum(|load| load.total) / slots.len() as f64,
            sum(|load| load.on_cpu) / self.cpus as f64,
        );
        // The player shares out the CPUs, and must not slow them down a second time.
        let crowding =
            sum(|load| load.on_cpu) / sum(|load| load.total).max(1.0) * slots.len() as f64;
        let even_share = even_share / (crowding / self.cpus as f64).max(1.0);
        for (stints, load) in slots.iter().zip(loads) {
            let factor = even_share.max(load.longest) / load.total.max(1.0);
            if factor < 1.0 {
                stints.iter().for_each(|stint| self.speed_up(stint.thread, stint.time, factor));
            } else if let [Stint { thread, .. }] = stints[..] {
                self.gains.push((thread, Nanos((even_share - load.total) as u64)));
            }
        }
    }

    /// All slots were busy until the list was empty, and then each only finished its job.
    fn may_share_a_list(&self, batch: &[Stint], slots: usize) -> bool {
        let (start, last_start) = (batch[0].time.start, batch[batch.len() - 1].time.start);
        let ends = batch.iter().map(|stint| stint.time.end).filter(|&end| end > last_start);
        let with_jobs = Interval { start, end: ends.min().unwrap_or(last_start) };
        let busy: Nanos = batch.iter().map(|stint| stint.time.within(with_jobs).length()).sum();
        let has_own_jobs = |stint: &Stint| {
            let count = |time: Interval| {
                let pauses = pauses_in(&self.scripts.threads[stint.thread], time).iter();
                pauses.filter(|it| it.start < it.ready && !it.is_shortened[0]).count()
            };
            let late = count(Interval { start: with_jobs.end, ..stint.time });
            !stint.is_one_job && late >= MIN_OWN_WAITS && late * 2 > count(stint.time)
        };
        busy.0 as f64 >= MIN_UTILIZATION * slots as f64 * with_jobs.length().0 as f64
            && !batch.iter().any(has_own_jobs)
    }

    fn load_of_slot(&self, stints: &[Stint]) -> Load {
        let mut sum = Load::default();
        for stint in stints {
            let load = self.load(stint.thread, stint.time);
            // A process that has its slot to itself may be a worker, and not a job.
            let is_whole = stint.is_one_job && stints.len() > 1;
            sum.total += load.total;
            sum.on_cpu += load.on_cpu;
            sum.longest = sum.longest.max(if is_whole { load.total } else { load.longest });
            sum.is_shortened |= load.is_shortened;
        }
        sum
    }

    /// What is saved in the threads that it starts is taken to be saved in its own time.
    fn load(&self, thread: ThreadIx, time: Interval) -> Load {
        let (mut load, mut saved, mut queued) = (Load::default(), 0.0, 0.0);
        for (member, time) in self.family(thread, time) {
            let script = &self.scripts.threads[member];
            let off_cpu: Nanos =
                pauses_in(script, time).iter().map(|pause| pause.end - pause.start).sum();
            let on_cpu = (time.length() - off_cpu).0 as f64;
            load.on_cpu += on_cpu * script.step_remainder.unwrap_or(1.0);
            saved += on_cpu * (1.0 - script.step_remainder.unwrap_or(1.0));
            for pause in pauses_in(script, time) {
                let (blocked, runnable) = (pause.blocked().0 as f64, pause.runnable().0 as f64);
                let is_in_step =
                    script.step_remainder.is_some() && !matches!(pause.ending, Ending::Thread(_));
                let left = if pause.is_shortened[0] || is_in_step {
                    blocked * self.remainder
                } else {
                    blocked
                };
                saved += blocked - left;
                queued += if member == thread { runnable } else { 0.0 };
                if !matches!(pause.ending, Ending::Thread(_)) {
                    load.longest = load.longest.max(left);
                }
            }
        }
        let total = (time.length().0 as f64 - saved - queued).max(0.0);
        Load { total, on_cpu: load.on_cpu.clamp(0.0, total), is_shortened: saved > 0.0, ..load }
    }

    fn speed_up(&mut self, thread: ThreadIx, time: Interval, factor: f64) {
        for (member, time) in self.family(thread, time) {
            self.speedups.push((member, Speedup { time, factor, doubt: Doubt::SharedJobs }));
        }
    }

    /// A stint, and the lives of the descendants that begin and end within it.
    fn family(&self, thread: ThreadIx, time: Interval) -> Vec<(ThreadIx, Interval)> {
        let (mut family, mut next) = (vec![(thread, time)], 0);
        while let Some(&(parent, _)) = family.get(next) {
            let lives = self.children[parent].iter().map(|&it| (it, self.scripts.threads[it].life));
            family.extend(lives.filter(|(_, life)| time.start < life.start && life.end < time.end));
            next += 1;
        }
        family
    }
}
