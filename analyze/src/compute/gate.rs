//! Judges whether one set of runs is slower than another, and whether that could be noise.

use std::collections::BTreeMap;
use std::rc::Rc;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::activity::{Activity, weigh};
use super::analysis::Analysis;
use super::causes::context::Context;
use super::diff::{DiffSide, Pair, growth};
use super::percentiles::Lengths;
use super::pools::Pools;
use super::spans::find::SpanFinder;
use super::spans::span::Found;
use super::why::step::Vocabulary;
use crate::base::error::Error;
use crate::base::ids::{List, RecordingIx};
use crate::base::words::share;
use crate::ingest::slice::{Cause, WaitKind};
use crate::model::totals::Sum;
use crate::query::diff::Diff;
use crate::stacks::classify::reasons::ReasonIx;

/// A place or a group is judged by itself if it has this share of either side's time.
const MIN_SHARE: f64 = 0.1;
const MAX_STILL_GROWTH: f64 = 0.15;
/// The ratio of two means that is worth a warning.
const MIN_MOVE: f64 = 1.3;
const MIN_COUNT: u64 = 10;
const MIN_COUNT_FOR_P99: u64 = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Waits,
    /// By the frames that tell the most.
    Place(Vec<Rc<str>>),
    Spans(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Total,
    Mean,
    P99,
}

/// One number of each run, before and after.
#[derive(Clone, Debug)]
pub struct Figure {
    pub subject: Subject,
    pub statistic: Statistic,
    pub runs: [Vec<u64>; 2],
    /// The waits or spans of all runs.
    pub sums: [Sum; 2],
}

impl Figure {
    pub fn medians(&self) -> Pair {
        self.runs.clone().map(|mut runs| {
            runs.sort_unstable();
            let middle = |at: usize| runs.get(at / 2).copied().unwrap_or(0);
            middle(runs.len().saturating_sub(1)).midpoint(middle(runs.len()))
        })
    }

    pub fn growth(&self) -> f64 {
        growth(self.medians())
    }

    pub fn has_several_runs(&self) -> bool {
        self.runs.iter().map(Vec::len).sum::<usize>() > 2
    }

    /// Runs of one program would differ like this more than once in twenty times, by a one-sided
    /// t-test on the logarithms. With one run on each side, nothing tells.
    pub fn may_be_noise(&self) -> bool {
        let [(count, mean, squares), (later_count, later_mean, later_squares)] =
            self.runs.each_ref().map(|runs| {
                let logs = || runs.iter().map(|&run| (run as f64).ln_1p());
                let mean = logs().sum::<f64>() / runs.len() as f64;
                (runs.len() as f64, mean, logs().map(|log| (log - mean).powi(2)).sum::<f64>())
            });
        let freedom = count + later_count - 2.0;
        let error =
            ((squares + later_squares) / freedom * (1.0 / count + 1.0 / later_count)).sqrt();
        // Student's quantile, to within 2% from two degrees of freedom on.
        let critical = 1.645 + 1.52 / freedom + 2.0 / freedom.powi(2);
        self.has_several_runs() && (later_mean - mean).abs() <= critical * error
    }
}

/// For each run.
type Runs = List<RecordingIx, (Sum, Lengths)>;
type Side = BTreeMap<Subject, Runs>;

pub fn total(sides: &[DiffSide; 2], diff: &Diff) -> Figure {
    let of_side = |side: &DiffSide| {
        let catalog = side.analysis.catalog;
        let (mut totals, mut sum) = (List::<RecordingIx, u64>::default(), Sum::default());
        let is_counted = |of: Activity| of != Activity::Lost && of.has(diff.weight);
        for (key, sums) in side.profile.rows().filter(|(key, _)| is_counted(key.activity)) {
            let total = totals.entry(catalog.process_of(key.thread).recording);
            *total = total.saturating_add(weigh(sums.whole, diff.weight));
            sum += key.kind().map(|_| sums.whole).unwrap_or_default();
        }
        let runs = catalog.recordings.iter().map(|(at, recording)| match *totals.entry(at) {
            total if diff.per_second => {
                (total as f64 * 1e9 / recording.analyzed().length().0.max(1) as f64).round() as u64
            }
            total => total,
        });
        (runs.collect(), sum)
    };
    let [before, after] = sides.each_ref().map(of_side);
    let (runs, sums) = ([before.0, after.0], [before.1, after.1]);
    Figure { subject: Subject::Waits, statistic: Statistic::Total, runs, sums }
}

/// The mean or the p99 of all waits, and then of each large place where threads blocked. A crowd of
/// other waits can hide a change there.
pub fn of_waits(sides: &[DiffSide; 2], statistic: Statistic) -> Result<Vec<Figure>, Error> {
    let mut both = sides.each_ref().map(|_| Side::from([(Subject::Waits, Runs::default())]));
    let mut places = sides.each_ref().map(|_| FxHashMap::<WaitKind, Subject>::default());
    for ((DiffSide { analysis, profile, .. }, side), places) in
        sides.iter().zip(&mut both).zip(&mut places)
    {
        for (key, kind, sums) in profile.waits() {
            let place = kind
                .stack
                .filter(|_| kind.cause == Cause::Slept && analysis.reason(kind) != ReasonIx::IDLE);
            let place = place.map(|stack| Subject::Place(analysis.classifier.key_frames(stack)));
            places.extend(place.clone().map(|place| (kind, place)));
            for subject in place.into_iter().chain([Subject::Waits]) {
                let recording = analysis.catalog.process_of(key.thread).recording;
                side.entry(subject).or_default().entry(recording).0 += sums.whole;
            }
        }
    }
    let totals = both.each_ref().map(|side| sum(&side[&Subject::Waits]).time);
    let judged = judged(&both, totals);
    if statistic == Statistic::P99 {
        for ((side, runs), places) in sides.iter().zip(&mut both).zip(&places) {
            add_lengths(side.analysis, runs, places, &judged)?;
        }
    }
    Ok(judged.iter().flat_map(|subject| figures(&mut both, subject, &[statistic])).collect())
}

/// A mean that has moved while the total has not.
pub fn hidden_change(sides: &[DiffSide; 2], total: &Figure) -> Result<Option<Figure>, Error> {
    let has_moved = |it: &Figure| {
        let [before, after] = it.medians().map(|mean| mean as f64);
        it.sums.iter().all(|sum| sum.count >= MIN_COUNT)
            && before.max(after) >= MIN_MOVE * before.min(after)
            && !it.may_be_noise()
    };
    let is_still = total.growth().abs() <= MAX_STILL_GROWTH || total.may_be_noise();
    let moved =
        of_waits(sides, Statistic::Mean)?.into_iter().filter(|it| is_still && has_moved(it));
    Ok(moved.max_by_key(|it| (it.subject != Subject::Waits, it.sums[1].time)))
}

fn add_lengths(
    analysis: &Analysis,
    side: &mut Side,
    places: &FxHashMap<WaitKind, Subject>,
    judged: &[Subject],
) -> Result<(), Error> {
    let position = |(&kind, place)| Some((kind, judged.iter().position(|it| it == place)?));
    let positions = FxHashMap::from_iter(places.iter().filter_map(position));
    let mut runs = Vec::from_iter(judged.iter().map(|it| side.remove(it).unwrap_or_default()));
    analysis.each_wait(|wait| {
        let recording = analysis.catalog.process_of(wait.thread).recording;
        for &position in positions.get(&wait.kind()).into_iter().chain(&[0]) {
            runs[position].entry(recording).1.add(wait.length());
        }
        Ok(())
    })?;
    side.extend(judged.iter().cloned().zip(runs));
    Ok(())
}

/// The mean and the p99 of each group of spans that both sides have, and whether it is judged.
pub fn of_spans(sides: &[DiffSide; 2]) -> Result<Vec<(Figure, bool)>, Error> {
    let mut both = [spans(sides[0].analysis)?, spans(sides[1].analysis)?];
    let totals = both.each_ref().map(|side| side.values().map(|runs| sum(runs).time).sum());
    let large = judged(&both, totals);
    let mut shared = Vec::from_iter(both[0].keys().filter(|it| both[1].contains_key(it)).cloned());
    shared.sort_by_key(|subject| std::cmp::Reverse(sum(&both[1][subject]).time));
    let is_marked =
        sides[1].analysis.catalog.recordings.values().any(|it| it.span_names().next().is_some());
    let all =
        shared.iter().flat_map(|it| figures(&mut both, it, &[Statistic::Mean, Statistic::P99]));
    let judge = |figure: Figure| {
        let has_enough = figure.statistic == Statistic::Mean
            || (0..2).all(|at| {
                figure.sums[at].count >= MIN_COUNT_FOR_P99 * figure.runs[at].len() as u64
            });
        let is_wanted = is_marked || large.is_empty() || large.contains(&figure.subject);
        (figure, has_enough && is_wanted)
    };
    Ok(all.map(judge).collect())
}

fn spans(analysis: &Analysis) -> Result<Side, Error> {
    let (vocabulary, pools) = (Vocabulary::new(analysis), Pools::new(analysis.catalog));
    let context = Context::new(analysis, &vocabulary);
    let (finder, mut groups) =
        (SpanFinder::new(analysis, &context, &pools, None)?, List::<_, Runs>::default());
    finder.each(|found| {
        if let Found::Span(span) = found {
            let run =
                groups.entry(span.group).entry(analysis.catalog.process_of(span.thread).recording);
            run.0.add(span.time.length());
            run.1.add(span.time.length());
        }
    })?;
    let named = finder
        .groups
        .iter()
        .map(|(at, it)| (Subject::Spans(it.name.clone()), std::mem::take(groups.entry(at))));
    Ok(named.filter(|(_, runs)| sum(runs).count > 0).collect())
}

/// All waits come first.
fn judged(both: &[Side; 2], totals: [Nanos; 2]) -> Vec<Subject> {
    let is_judged = |&subject: &&Subject| {
        let sums = both.each_ref().map(|side| side.get(subject).map(sum).unwrap_or_default());
        *subject == Subject::Waits
            || sums.iter().all(|sum| sum.count >= MIN_COUNT)
                && (0..2).any(|at| share(sums[at].time, totals[at]) >= MIN_SHARE)
    };
    both[0].keys().filter(is_judged).cloned().collect()
}

fn figures(both: &mut [Side; 2], subject: &Subject, statistics: &[Statistic]) -> Vec<Figure> {
    let mut both = both.each_mut().map(|side| side.remove(subject).unwrap_or_default());
    let sums = both.each_ref().map(sum);
    let figure = |&statistic: &Statistic| {
        let value = |(sum, lengths): &mut (Sum, Lengths)| match statistic {
            Statistic::P99 => sum.mean().map(|_| std::mem::take(lengths).percentiles()[1].0),
            _ => sum.mean().map(|mean| mean.0),
        };
        let runs = both.each_mut().map(|runs| runs.values_mut().filter_map(value).collect());
        Figure { subject: subject.clone(), statistic, runs, sums }
    };
    statistics.iter().map(figure).collect()
}

fn sum(runs: &Runs) -> Sum {
    let mut sum = Sum::default();
    runs.values().for_each(|run| sum += run.0);
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_what_the_runs_do_not_spread_over() {
        for (before, after, is_noise) in [
            (&[100, 101, 99][..], &[120, 119, 122][..], false),
            (&[100, 160, 70], &[120, 190, 90], true),
            (&[100, 100, 100], &[200, 200, 900], false),
            (&[100, 100, 100], &[100, 100, 900], true),
            (&[100, 104, 96, 102], &[150], false),
            (&[100, 140, 70, 102], &[150], true),
            (&[100], &[101], false),
        ] {
            let (runs, sums) = ([before.to_vec(), after.to_vec()], Default::default());
            let figure =
                Figure { subject: Subject::Waits, statistic: Statistic::Total, runs, sums };
            assert_eq!(figure.may_be_noise(), is_noise, "{before:?} {after:?}");
        }
    }
}
