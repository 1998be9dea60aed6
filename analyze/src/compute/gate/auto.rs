//! The default metric: blocked time, in all and in each large place, by its sum and by its mean.
//!
//! The sum shows waits that got longer or more numerous in a fixed amount of work. A benchmark that
//! runs for a fixed time waits as long in all when it gets slower, so there only the mean shows it,
//! or a shift from one place to another. Time spent waiting for a CPU is left out.

use std::collections::BTreeMap;

use offtrace_format::{Nanos, State};
use rustc_hash::FxHashMap;

use super::cpu_delay::CpuDelays;
use super::figure::{Explanation, Figure, Statistic, Subject, median};
use super::metrics::{self, MIN_COUNT, MIN_SHARE};
use crate::base::error::Error;
use crate::base::ids::{List, RecordingIx};
use crate::base::words::share;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::diff::{DiffSide, growth};
use crate::ingest::slice::{Actor, Cause, Wait, WaitKind};
use crate::model::totals::Sum;
use crate::query::choices::Weight;
use crate::query::diff::Diff;
use crate::stacks::classify::reasons::ReasonIx;

/// Starting a program can take this much longer from one run to the next.
const MIN_GROWTH: Nanos = Nanos::from_millis(5);
/// The same for waits that a filter asks for.
const MIN_GROWTH_OF_CHOSEN: Nanos = Nanos::from_millis(1);
/// Of the time that a run computes.
const MIN_GROWTH_SHARE: f64 = 0.01;
/// A smaller change of a sum, a count or a run's length is none.
const STEADY: f64 = 0.1;
/// The runs compete only with themselves if other programs preempt them so many times less.
const MIN_OWN_CONTENTION: u64 = 9;

/// The waits of one subject in one run.
#[derive(Clone, Copy, Default)]
struct Waits {
    /// Without the time spent waiting for a CPU.
    blocked: Sum,
    off_cpu: Nanos,
}

type Runs = List<RecordingIx, Waits>;

#[derive(Default)]
struct Side {
    all: Runs,
    not_idle: Runs,
    places: BTreeMap<Subject, Runs>,
    lengths: Vec<Nanos>,
    /// Each run's length without the CPU delay of its worst-hit thread.
    undelayed_lengths: Vec<Nanos>,
    runnable: Nanos,
    preempted_by_own: Nanos,
    preempted_by_others: Nanos,
}

/// The waits of one subject, before and after.
struct Compared {
    total: Figure,
    mean: Figure,
    off_cpu_growth: f64,
}

struct Comparison<'a> {
    sides: [Side; 2],
    diff: &'a Diff,
    /// The threshold, as a share.
    limit: f64,
    /// In one run.
    min_growth: Nanos,
}

pub fn figures(sides: &[DiffSide; 2], diff: &Diff, limit: f64) -> Result<Vec<Figure>, Error> {
    let before = sides[0].analysis;
    let asks_for_cpu = before.filter.states.contains(&State::RUNNABLE)
        || [ReasonIx::CPU, ReasonIx::THROTTLED].iter().any(|&it| before.selection.asks_for(it));
    if diff.weight != Weight::OffCpu || asks_for_cpu {
        return Ok(vec![metrics::total(sides, diff)]);
    }
    let computed = before.parts().on_cpu.min(before.catalog.duration()).0 as f64
        / before.catalog.recordings.len().max(1) as f64;
    let min_growth = match before.selection.admits_running() {
        true => MIN_GROWTH.max(Nanos((computed * MIN_GROWTH_SHARE) as u64)),
        false => MIN_GROWTH_OF_CHOSEN,
    };
    let measured = [Side::new(before)?, Side::new(sides[1].analysis)?];
    let comparison = Comparison { sides: measured, diff, limit, min_growth };
    let mut figures = comparison.figures();
    if comparison.sides[1].competes_with_itself(min_growth) {
        figures.push(metrics::total(sides, diff));
    }
    Ok(figures)
}

impl Side {
    fn new(analysis: &Analysis) -> Result<Self, Error> {
        let (mut side, mut delays) = (Self::default(), CpuDelays::default());
        let mut kinds = FxHashMap::<WaitKind, Runs>::default();
        analysis.model.scan_forward(|segment| {
            for whole in &segment.slices.waits {
                let Some(inside) = whole.within(segment.window) else { continue };
                let inherited = delays.add(&inside);
                let Some(wait) = analysis.selection.apply(whole, segment.window) else { continue };
                side.note_run_queue(&wait);
                let throttled = wait.is_throttled.then(|| wait.runnable().length());
                if wait.cause == Cause::Slept || throttled.is_some() {
                    let time = wait.blocked().length() - inherited + throttled.unwrap_or_default();
                    let blocked = Sum { time, count: 1, max: time };
                    let run = kinds.entry(wait.kind()).or_default().entry(segment.recording);
                    run.add(Waits { blocked, off_cpu: wait.length() });
                }
            }
            Ok(())
        })?;
        for (kind, runs) in kinds {
            add_runs(&mut side.all, &runs);
            // Whoever filters for an idle place means it.
            if analysis.reason(kind) != ReasonIx::IDLE || !analysis.selection.admits_running() {
                let stack = kind.stack.filter(|_| kind.cause == Cause::Slept);
                let frames = stack.map(|stack| analysis.classifier.key_frames(stack));
                let place = frames.map_or(Subject::OtherPlaces, Subject::Place);
                add_runs(&mut side.not_idle, &runs);
                add_runs(side.places.entry(place).or_default(), &runs);
            }
        }
        let mut worst = List::<RecordingIx, Nanos>::default();
        for (thread, _) in analysis.catalog.threads.iter() {
            let delay = worst.entry(analysis.catalog.process_of(thread).recording);
            *delay = delays.total(thread).max(*delay);
        }
        for (at, recording) in analysis.catalog.recordings.iter() {
            side.lengths.push(recording.analyzed().length());
            side.undelayed_lengths.push(recording.analyzed().length() - *worst.entry(at));
        }
        Ok(side)
    }

    fn note_run_queue(&mut self, wait: &Wait) {
        self.runnable += wait.runnable().length();
        match wait.preemptor() {
            Some(Actor::Thread(_)) => self.preempted_by_own += wait.length(),
            Some(_) => self.preempted_by_others += wait.length(),
            None => {}
        }
    }

    /// Its time on the run queue is then the build's doing, and not the machine's.
    fn competes_with_itself(&self, min_growth: Nanos) -> bool {
        let own = self.preempted_by_own;
        own > min_growth
            && share(own, self.lengths.iter().copied().sum()) >= MIN_SHARE
            && share(own, self.runnable) >= 0.5
            && own.0 / MIN_OWN_CONTENTION >= self.preempted_by_others.0
    }

    /// A tenth of this is large. Many parked threads do not raise it.
    fn yardstick(&self) -> Nanos {
        sum(&self.not_idle).time.min(self.lengths.iter().copied().sum())
    }
}

impl Comparison<'_> {
    fn figures(&self) -> Vec<Figure> {
        let mut overall =
            vec![self.compare(Subject::Waits, self.sides.each_ref().map(|it| &it.all))];
        let not_idle = self.compare(Subject::NotIdle, self.sides.each_ref().map(|it| &it.not_idle));
        if not_idle.total.runs != overall[0].total.runs {
            overall.push(not_idle);
        }
        let mut figures = Vec::from_iter(
            overall.iter().map(|it| self.explained(&it.total, self.explain_total(it))),
        );
        let places = self.large_places();
        for place in &places {
            let why = self.explain_total(place).or_else(|| self.explain_by_others(place, &places));
            // The only place would repeat what has been said.
            if overall.iter().all(|it| it.total.runs != place.total.runs) {
                figures.push(self.explained(&place.total, why));
            }
            if place.mean.sums.iter().all(|sum| sum.count >= MIN_COUNT) {
                figures.push(self.explained(&place.mean, self.explain_mean(place)));
            }
        }
        figures
    }

    /// Places that are small, or that only one side has, are judged together. So a function that
    /// was renamed is still compared with itself.
    fn large_places(&self) -> Vec<Compared> {
        let is_large = |sums: [Sum; 2]| {
            (0..2).any(|at| share(sums[at].time, self.sides[at].yardstick()) >= MIN_SHARE)
        };
        let (mut large, mut others, none) = (Vec::new(), <[Runs; 2]>::default(), Runs::default());
        let [before, after] = self.sides.each_ref().map(|side| &side.places);
        for subject in before.keys().chain(after.keys().filter(|it| !before.contains_key(it))) {
            let both = [before, after].map(|places| places.get(subject).unwrap_or(&none));
            let is_frequent = both.map(|runs| sum(runs).count >= MIN_COUNT);
            if is_frequent == [true; 2]
                && is_large(both.map(sum))
                && *subject != Subject::OtherPlaces
            {
                large.push(self.compare(subject.clone(), both));
            } else if is_frequent.contains(&true) {
                others.iter_mut().zip(both).for_each(|(all, runs)| add_runs(all, runs));
            }
        }
        if is_large(others.each_ref().map(sum)) {
            large.push(self.compare(Subject::OtherPlaces, others.each_ref()));
        }
        large
    }

    fn compare(&self, subject: Subject, both: [&Runs; 2]) -> Compared {
        let totals = |time: fn(&Waits) -> Nanos| {
            [0, 1].map(|at| {
                let times = both[at].values().map(time).chain(std::iter::repeat(Nanos::ZERO));
                let runs = times.zip(&self.sides[at].lengths);
                Vec::from_iter(
                    runs.map(|(time, &length)| metrics::scaled(time.0, length, self.diff)),
                )
            })
        };
        let means =
            both.map(|runs| runs.values().filter_map(|it| Some(it.blocked.mean()?.0)).collect());
        let figure = |statistic, runs| Figure::new(subject.clone(), statistic, runs, both.map(sum));
        Compared {
            total: figure(Statistic::BlockedTotal, totals(|it| it.blocked.time)),
            mean: figure(Statistic::BlockedMean, means),
            off_cpu_growth: growth(totals(|it| it.off_cpu).map(median)),
        }
    }

    fn explained(&self, figure: &Figure, why: Option<Explanation>) -> Figure {
        Figure { explanation: why.filter(|_| figure.growth() > self.limit), ..figure.clone() }
    }

    fn explain_total(&self, waits: &Compared) -> Option<Explanation> {
        let [before, after] = [0, 1].map(|at| self.per_run(at, waits.total.sums[at].time.0));
        let [longer, undelayed] =
            [|it: &Side| it.lengths.clone(), |it: &Side| it.undelayed_lengths.clone()].map(
                |lengths| {
                    growth(
                        self.sides
                            .each_ref()
                            .map(|it| median(lengths(it).iter().map(|it| it.0).collect())),
                    )
                },
            );
        // A thread that is parked, or ticks, waits for as long as the run takes.
        let stretch = (1.0 + longer) / (1.0 + undelayed.max(0.0));
        let is_stretched = !self.diff.per_second
            && undelayed <= self.limit
            && 1.0 + waits.total.growth() <= stretch * (1.0 + self.limit);
        // In a fixed time, a quieter machine leaves room for more waits.
        let was_delayed = longer.abs() < STEADY / 2.0
            && undelayed > STEADY
            && waits.off_cpu_growth <= self.limit.min(STEADY);
        if after - before < self.min_growth.0 as f64 && !self.diff.per_second {
            Some(Explanation::Negligible)
        } else {
            (is_stretched || was_delayed).then_some(Explanation::BusyMachine)
        }
    }

    fn explain_mean(&self, place: &Compared) -> Option<Explanation> {
        let [before, after] = place.mean.medians();
        let added = after.saturating_sub(before) as f64 * self.per_run(1, place.mean.sums[1].count);
        if added < self.min_growth.0 as f64 {
            Some(Explanation::Negligible)
        } else {
            let has_fallen = place.total.growth().max(place.off_cpu_growth) < -STEADY;
            has_fallen.then_some(Explanation::FewerWaits)
        }
    }

    /// What the other places say about one that has more waits than before.
    fn explain_by_others(&self, place: &Compared, all: &[Compared]) -> Option<Explanation> {
        let count_ratio = |it: &Compared| {
            self.per_run(1, it.total.sums[1].count) / self.per_run(0, it.total.sums[0].count)
        };
        let mut others = all.iter().filter(|it| it.total.subject != place.total.subject);
        let made_room = |other: &Compared| {
            other.total.sums[1].count == 0
                || other.mean.growth() < -STEADY
                    && count_ratio(place) <= count_ratio(other) * (1.0 + self.limit.max(STEADY))
        };
        let share_of_before = self.per_run(1, place.total.sums[1].time.0)
            / self.per_run(0, self.sides[0].yardstick().0);
        if place.total.sums[0].count == 0 && share_of_before <= self.limit {
            Some(Explanation::Negligible)
        } else if place.mean.growth() > self.limit && place.total.sums[0].count > 0 {
            None
        } else if others.clone().any(made_room) {
            Some(Explanation::MoreWork)
        } else {
            others.any(|it| count_ratio(it) < 1.0 - STEADY).then_some(Explanation::Shifted)
        }
    }

    fn per_run(&self, side: usize, amount: u64) -> f64 {
        amount as f64 / self.sides[side].lengths.len().max(1) as f64
    }
}

impl Waits {
    fn add(&mut self, other: Self) {
        self.blocked += other.blocked;
        self.off_cpu += other.off_cpu;
    }
}

fn add_runs(all: &mut Runs, more: &Runs) {
    more.iter().for_each(|(run, &waits)| all.entry(run).add(waits));
}

fn sum(runs: &Runs) -> Sum {
    let mut all = Waits::default();
    runs.values().for_each(|&run| all.add(run));
    all.blocked
}
