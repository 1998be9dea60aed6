//! The time that CPU quotas held threads back.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::finding::{Detail, Finding, Kind, Stall};
use super::stall_totals::StallTotals;
use crate::base::ids::RecordingIx;
use crate::base::interval::Interval;
use crate::compute::common::selection::Selection;
use crate::ingest::clues::Quota;
use crate::ingest::slice::Wait;
use crate::model::segment::Segment;

const MIN_THROTTLED: Nanos = Nanos::from_millis(20);
/// Nearly every quota has this period.
pub const USUAL_PERIOD: Nanos = Nanos::from_millis(100);
const PHASES: usize = 50;
const MIN_HELD: Nanos = Nanos::from_millis(10);

/// As in `cpu.stat`, the wall time of each totals is that of each CPU, summed.
#[derive(Default)]
pub struct Throttling(BTreeMap<(RecordingIx, Quota), StallTotals>);

impl Throttling {
    pub fn of(segment: &Segment, selection: &Selection, keeps_stalls: bool) -> Self {
        let mut clues = Vec::from_iter(&segment.clues.throttles);
        clues.retain(|clue| selection.has_thread(clue.thread));
        clues.sort_by_key(|clue| clue.time);
        let mut by_cpu = FxHashMap::<_, StallTotals>::default();
        for clue in clues.into_iter().rev() {
            let time = Interval { start: clue.fact.since, end: clue.time }.within(segment.window);
            if !time.is_empty() {
                let totals = by_cpu.entry((&clue.fact.quota, clue.fact.cpu)).or_default();
                let stall = Stall { thread: clue.thread, time };
                totals.add(stall, time, 1);
                totals.stalls.extend(keeps_stalls.then_some(stall));
            }
        }
        let mut all = Self::default();
        for ((quota, _), totals) in by_cpu {
            all.0.entry((segment.recording, quota.clone())).or_default().merge(totals);
        }
        all
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, totals)| self.0.entry(key).or_default().merge(totals));
    }

    pub fn findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().filter_map(|((_, quota), totals)| {
            Some(Finding {
                kind: Kind::Throttled,
                cost: Some(totals.wall).filter(|&wall| wall >= MIN_THROTTLED)?,
                thread_time: totals.time,
                count: totals.count,
                longest: totals.longest?,
                victims: totals.ranked_victims(),
                stalls: totals.stalls,
                explanations: Vec::new(),
                place: None,
                detail: Detail::Quota(quota),
                requests: None,
                last_step: None,
            })
        })
    }
}

/// When long delays end, within the usual period. A quota lets its threads go at the start of each.
#[derive(Clone)]
pub struct Rhythm([Nanos; PHASES], u64);

impl Default for Rhythm {
    fn default() -> Self {
        Self([Nanos::ZERO; PHASES], 0)
    }
}

impl Rhythm {
    pub fn counts(wait: &Wait) -> bool {
        (MIN_HELD..USUAL_PERIOD + USUAL_PERIOD).contains(&wait.runnable().length())
    }

    pub fn add(&mut self, wait: &Wait) {
        let phase = wait.end.0 % USUAL_PERIOD.0 * PHASES as u64 / USUAL_PERIOD.0;
        self.0[phase as usize] += wait.runnable().length();
        self.1 += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, time)| *sum += time);
        self.1 += other.1;
    }

    /// Most of `delayed` ends within a few milliseconds of one phase.
    pub fn is_of_a_quota(&self, delayed: Nanos) -> bool {
        let near = |phase: usize| (0..3).map(|next| self.0[(phase + next) % PHASES]).sum::<Nanos>();
        self.1 >= 5 && (0..PHASES).any(|phase| near(phase).0 / 3 >= delayed.0 / 4)
    }
}
