//! The figures of `--metric total`, `mean`, `p99` and `span`.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::figure::{Figure, Statistic, Subject};
use crate::base::error::Error;
use crate::base::ids::{GroupIx, List, Position, RecordingIx};
use crate::base::words::share;
use crate::compute::causes::context::Context;
use crate::compute::common::activity::weigh;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::percentiles::Lengths;
use crate::compute::common::pools::Pools;
use crate::compute::profiles::diff::DiffSide;
use crate::compute::spans::find::{GroupName, SpanFinder};
use crate::compute::spans::span::{Found, SpanKind};
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::{Cause, WaitKind};
use crate::model::totals::Sum;
use crate::query::diff::Diff;
use crate::stacks::classify::reasons::ReasonIx;

/// A place or a group is judged by itself if it has this share of either side's time.
pub const MIN_SHARE: f64 = 0.1;
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const MAX_STILL_GROWTH: f64 = 0.15;
/// The ratio of two means that is worth a warning.
const MIN_MOVE: f64 = 1.3;
pub const MIN_COUNT: u64 = 10;
pub const MIN_COUNT_FOR_P99: u64 = 100;

/// For each run.
type Runs = List<RecordingIx, (Sum, Lengths)>;
type Side = BTreeMap<Subject, Runs>;

pub fn total(sides: &[DiffSide; 2], diff: &Diff) -> Figure {
    let of_side = |side: &DiffSide| {
        let catalog = side.analysis.catalog;
        let (mut totals, mut sum) = (List::<RecordingIx, u64>::default(), Sum::default());
        for (key, sums) in side.compared_rows(diff) {
            let total = totals.entry(catalog.process_of(key.thread).recording);
            *total = total.saturating_add(weigh(sums.whole, diff.weight));
            sum += key.kind().map(|_| sums.whole).unwrap_or_default();
        }
        let runs = catalog.recordings.iter();
        let runs = runs.map(|(at, it)| scaled(*totals.entry(at), it.analyzed().length(), diff));
        (runs.collect(), sum)
    };
    let [before, after] = sides.each_ref().map(of_side);
    let (runs, sums) = ([before.0, after.0], [before.1, after.1]);
    Figure::new(Subject::Waits, Statistic::Total, runs, sums)
}

/// The sum of a run of this length, as it is compared.
pub fn scaled(total: u64, length: Nanos, diff: &Diff) -> u64 {
    if diff.per_second {
        (total as f64 * 1e9 / length.0.max(1) as f64).round() as u64
    } else {
        total
    }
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

pub struct SpanFigures {
    /// The mean and the p99 of each group that both sides have, and whether it is judged.
    pub shared: Vec<(Figure, bool)>,
    /// The groups that would be judged, if the later side had them.
    pub gone: Vec<String>,
}

pub fn of_spans(sides: &[DiffSide; 2]) -> Result<SpanFigures, Error> {
    let mut both = [spans(sides[0].analysis)?, spans(sides[1].analysis)?];
    let totals = both.each_ref().map(|side| side.values().map(|runs| sum(runs).time).sum());
    let large = judged(&both, totals);
    let mut shared = Vec::from_iter(both[0].keys().filter(|it| both[1].contains_key(it)).cloned());
    shared.sort_by_key(|subject| std::cmp::Reverse(sum(&both[1][subject]).time));
    let is_marked =
        sides[1].analysis.catalog.recordings.values().any(|it| it.span_names().next().is_some());
    let gone = both[0].iter().filter_map(|(subject, runs)| match subject {
        Subject::Spans(name) if !both[1].contains_key(subject) => {
            (is_marked || share(sum(runs).time, totals[0]) >= MIN_SHARE).then(|| name.clone())
        }
        _ => None,
    });
    let gone = gone.collect();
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
    Ok(SpanFigures { shared: all.map(judge).collect(), gone })
}

fn spans(analysis: &Analysis) -> Result<Side, Error> {
    let (vocabulary, pools) = (Vocabulary::new(analysis), Pools::new(analysis.catalog));
    let context = Context::new(analysis, &vocabulary);
    let (finder, mut names) = (SpanFinder::new(analysis, &context, &pools, None)?, IndexSet::new());
    let places: List<GroupIx, GroupIx> = finder
        .groups
        .values()
        .map(|group| GroupIx::new(names.insert_full(lasting_name(group)).0))
        .collect();
    let mut groups = List::<GroupIx, Runs>::default();
    finder.each(|found| {
        // Whoever has marked spans means those.
        if let Found::Span(span) = found
            && (!finder.has_marks() || finder.groups[span.group].kind == SpanKind::Marked)
        {
            let run = groups
                .entry(places[span.group])
                .entry(analysis.catalog.process_of(span.thread).recording);
            run.0.add(span.time.length());
            run.1.add(span.time.length());
        }
    })?;
    let named =
        |(place, name)| (Subject::Spans(name), std::mem::take(groups.entry(GroupIx::new(place))));
    Ok(names.into_iter().enumerate().map(named).filter(|(_, runs)| sum(runs).count > 0).collect())
}

/// A port that the kernel chose differs from run to run, and so may the host.
fn lasting_name(group: &GroupName) -> String {
    let is_request = matches!(group.kind, SpanKind::Served | SpanKind::Called);
    let name = group
        .name
        .rsplit_once(" on ")
        .filter(|(_, host)| is_request && !host.contains(')'))
        .map_or(&*group.name, |(name, _)| name);
    let lasting = || {
        let (address, rest) = name.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        (port.parse::<u16>().ok()? >= FIRST_EPHEMERAL_PORT).then(|| format!("{host}:* {rest}"))
    };
    lasting().filter(|_| is_request).unwrap_or_else(|| name.to_owned())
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
        Figure::new(subject.clone(), statistic, runs, sums)
    };
    statistics.iter().map(figure).collect()
}

fn sum(runs: &Runs) -> Sum {
    let mut sum = Sum::default();
    runs.values().for_each(|run| sum += run.0);
    sum
}
