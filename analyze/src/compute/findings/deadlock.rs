//! Threads that wait for each other's locks, and those that queue behind them.

use std::collections::{BTreeMap, BTreeSet};

use offtrace_format::Nanos;

use super::finding::{Detail, Finding, Kind, Stall};
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::causes::chain::{Link, Root, chain};
use crate::compute::causes::scene::Scene;
use crate::compute::causes::timelines::Doing;

/// Owners are read at different moments, so a shorter cycle may never have been one.
pub const MIN_DEADLOCK: Nanos = Nanos::from_millis(100);
/// The threads of a process that is killed do not all wake at once.
const BEFORE_THE_END: Nanos = Nanos::from_millis(10);

struct Deadlock {
    cycle: Vec<Link>,
    time: Interval,
    victims: BTreeSet<ThreadIx>,
}

/// By the first thread of each cycle.
#[derive(Default)]
pub struct Deadlocks(BTreeMap<ThreadIx, Deadlock>);

impl Deadlocks {
    /// Looks behind the end of a long stall on a lock.
    pub fn examine(&mut self, scene: &Scene, stall: Stall) {
        let timelines = &scene.timelines;
        let instant = (stall.time.end - BEFORE_THE_END).max(timelines.bounds().start + Nanos(1));
        let Root::Cycle(mut cycle) = chain(scene, stall.thread, instant).root else { return };
        let blocked = |link: &Link| match timelines.doing(link.thread, instant).0 {
            Doing::Blocked(at) => timelines.stall(at),
            _ => Interval::default(),
        };
        let time = cycle.iter().map(blocked).fold(timelines.segment.window, Interval::within);
        if time.length() >= MIN_DEADLOCK {
            let first = (0..cycle.len()).min_by_key(|&place| cycle[place].thread).unwrap_or(0);
            cycle.rotate_left(first);
            self.add(Deadlock { cycle, time, victims: [stall.thread].into() });
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_values().for_each(|deadlock| self.add(deadlock));
    }

    fn add(&mut self, mut new: Deadlock) {
        let first = new.cycle[0].thread;
        if let Some(mut known) = self.0.remove(&first) {
            if known.time.length() >= new.time.length() {
                std::mem::swap(&mut known, &mut new);
            }
            known.victims.into_iter().for_each(|victim| _ = new.victims.insert(victim));
        }
        self.0.insert(first, new);
    }

    pub fn findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().map(|(thread, Deadlock { cycle, time, victims })| {
            let members = Vec::from_iter(cycle.iter().map(|link| link.thread));
            let queued = victims.into_iter().filter(|victim| !members.contains(victim));
            Finding {
                kind: Kind::Deadlock,
                cost: time.length(),
                thread_time: time.length(),
                count: 1,
                longest: Stall { thread, time },
                victims: members.iter().copied().chain(queued).collect(),
                explanations: Vec::new(),
                place: cycle.first().copied(),
                detail: Detail::Cycle(cycle),
            }
        })
    }
}
