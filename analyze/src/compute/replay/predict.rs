//! One prediction, or the reason why it would mean nothing.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use super::bottleneck::Tracer;
use super::crowding::mark_crowding;
use super::doubt::{Doubt, Doubts};
use super::doubts::mark_doubts;
use super::holds::add_holds;
use super::player::Rules;
use super::range::{Alternative, play_all};
use super::removal::Removal;
use super::script::{Gate, Scripts};
use super::timers;
use crate::base::error::Error;
use crate::base::ids::{GroupIx, List, Position, ThreadIx};
use crate::base::limits;
use crate::base::words::{percent, share};
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::percentiles::Lengths;
use crate::compute::common::pools::Pools;
use crate::compute::path::shares::Share;
use crate::compute::path::subject::{Scope, Subject};
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::span::{Found, Span};
use crate::model::totals::Sum;
use crate::query::what_if::WhatIf;

const MAX_LOST_SHARE: f64 = 0.02;
const MAX_THROTTLED_SHARE: f64 = 0.05;
const MAX_FOLLOWED_SPANS: usize = 2000;
const MAX_BOTTLENECKS: usize = 5;

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    WallTime(Subject),
    Spans(&'a SpanFinder<'a>),
}

pub struct Prediction {
    /// For spans, these are means.
    pub observed: Nanos,
    pub predicted: Nanos,
    pub range: Range,
    /// What it would be if one doubt were true.
    pub doubts: Vec<(Doubt, Nanos)>,
    /// The largest parts of the new critical path.
    pub bottlenecks: Vec<Share>,
    /// Those with the most time first.
    pub groups: Vec<GroupPrediction>,
    pub shortened: Sum,
    /// How many steps are shortened, with their running too.
    pub steps: u64,
    /// `None` if the trace does not say.
    pub cpus: Option<u64>,
    /// They are taken to tick until they are told to stop.
    pub tickers: Vec<ThreadIx>,
}

/// The ends of what the trace leaves possible.
#[derive(Clone, Copy)]
pub struct Range {
    pub at_best: Nanos,
    pub at_worst: Nanos,
}

impl Range {
    fn of(predicted: Nanos, others: impl Iterator<Item = Nanos>) -> Self {
        others.fold(Self { at_best: predicted, at_worst: predicted }, |range, other| Self {
            at_best: range.at_best.min(other),
            at_worst: range.at_worst.max(other),
        })
    }
}

pub struct GroupPrediction {
    pub group: GroupIx,
    /// Both are observed, and then predicted.
    pub sums: [Sum; 2],
    pub percentiles: [[Nanos; 2]; 2],
    /// Of the mean.
    pub range: Range,
}

pub fn predict(
    analysis: &Analysis,
    (context, pools): (&Context, &Pools),
    asked: &WhatIf,
    goal: Goal,
) -> Result<Prediction, Error> {
    require_complete_records(analysis)?;
    let (removal, remainder) =
        (Removal::of(analysis, asked.remove.as_ref())?, 1.0 - asked.by_percent / 100.0);
    let waits = if let Removal::Waits(waits) = &removal { Some(&**waits) } else { None };
    let mut scripts = Scripts::read(analysis, context, waits)?;
    if waits.is_some() && scripts.shortened.count == 0 {
        return Err(Error::NoMatch(
            "the filters leave none of the waits that --remove names".into(),
        ));
    }
    let spans = add_stopwatches(&mut scripts, goal)?;
    let tickers = timers::stop_tickers(&mut scripts, pools);
    timers::classify_timeouts(&mut scripts);
    add_holds(&mut scripts, analysis.catalog);
    if let Goal::Spans(_) = goal {
        timers::keep_arrivals(&mut scripts);
    }

    let mut steps = 0;
    if let Removal::Steps { processes, count } = removal {
        steps = count;
        scripts.shorten_steps(analysis.catalog, &processes, remainder);
    }

    let recorded_cpus = scripts.cpus;
    let cpus = asked.cpus.map(|cpus| cpus.get().into()).or(recorded_cpus);
    let is_changed = (scripts.shortened.count > 0 || steps > 0) && asked.by_percent > 0.0;
    // The recorded delays are all the contention that an unchanged program has.
    let limit = cpus.filter(|_| is_changed || asked.cpus.is_some()).unwrap_or(u64::MAX);
    if let Some(cpus) = recorded_cpus.filter(|_| limit < u64::MAX) {
        mark_crowding(&mut scripts, cpus);
    }
    if is_changed || asked.cpus.is_some() {
        mark_doubts(&mut scripts, analysis.catalog, pools, remainder, limit);
    }
    let rules = Rules { remainder, cpus: limit, doubts: Doubts::default() };
    let (outcome, alternatives) = play_all(&scripts, rules)?;

    let length = |stopwatches: &[Nanos], position: usize| {
        let start = match goal {
            Goal::WallTime(Subject { scope: Scope::Command, time, .. }) => time.start,
            _ => stopwatches[2 * position],
        };
        stopwatches[2 * position + 1] - start
    };
    let mean = |length: &dyn Fn(usize) -> Nanos| {
        Nanos((0..spans.len()).map(length).sum::<Nanos>().0 / spans.len() as u64)
    };
    let (shares, paced, cursors) = Default::default();
    let mut tracer =
        Tracer { scripts: &scripts, outcome: &outcome, rules, pools, shares, paced, cursors };
    let followed = spans.iter().enumerate().step_by(spans.len().div_ceil(MAX_FOLLOWED_SPANS));
    let weight = 1.0 / followed.len() as f64;
    for (position, span) in followed {
        let end = Gate { thread: span.thread, at: span.time.end };
        tracer.follow(end, length(&outcome.stopwatches, position), weight);
    }
    let predicted = mean(&|position| length(&outcome.stopwatches, position));
    if is_changed {
        let paced = if let Goal::WallTime(_) = goal { share(tracer.paced, predicted) } else { 0.0 };
        require_free_pace(share(scripts.throttled, analysis.catalog.duration()), paced)?;
    }
    let mean_under = |it: &Alternative| mean(&|position| length(&it.stopwatches, position));
    let mut doubts =
        Vec::from_iter(alternatives.iter().filter_map(|it| Some((it.doubt?, mean_under(it)))));
    // A worker that is done sooner lives on to do the jobs of others.
    if let Goal::WallTime(Subject { scope: Scope::Thread, thread, .. }) = goal {
        doubts.push((Doubt::SharedJobs, predicted + scripts.threads[thread].work_taken_over));
    }
    let others = alternatives.iter().map(mean_under).chain(doubts.iter().map(|&(_, time)| time));
    Ok(Prediction {
        observed: mean(&|position| spans[position].time.length()),
        predicted,
        range: Range::of(predicted, others),
        doubts,
        bottlenecks: tracer.shares.ranked(analysis).into_iter().take(MAX_BOTTLENECKS).collect(),
        groups: match goal {
            Goal::Spans(_) => by_group(&spans, &outcome.stopwatches, &alternatives, length),
            Goal::WallTime(_) => Vec::new(),
        },
        shortened: scripts.shortened,
        steps,
        cpus,
        tickers,
    })
}

/// One at each end of what is predicted, which is returned. Wall time is one span.
fn add_stopwatches(scripts: &mut Scripts, goal: Goal) -> Result<Vec<Span>, Error> {
    let mut spans = Vec::new();
    match goal {
        Goal::WallTime(Subject { thread, time, .. }) => {
            spans.push(Span { group: GroupIx::new(0), thread, time });
        }
        Goal::Spans(finder) => finder.each(|found| {
            if let (Found::Span(span), Ok(())) = (found, limits::check_replayed(spans.len() as u64))
            {
                spans.push(span);
            }
        })?,
    }
    limits::check_replayed(spans.len() as u64)?;
    for &Span { thread, time, .. } in &spans {
        scripts.add_stopwatch(thread, time.start);
        scripts.add_stopwatch(thread, time.end);
        scripts.threads[thread].has_spans = matches!(goal, Goal::Spans(_));
    }
    if spans.is_empty() {
        let cure = "there is no span to predict; name a thread with -t, or see `analyze spans`";
        return Err(Error::NoMatch(cure.into()));
    }
    Ok(spans)
}

fn require_complete_records(analysis: &Analysis) -> Result<(), Error> {
    let threads = || analysis.catalog.threads.values();
    let lost = threads().map(|thread| thread.parts.unknown).max().unwrap_or_default();
    let lost = share(lost, analysis.catalog.duration());
    let (woken, ended) =
        threads().fold((0, 0), |sum, it| (sum.0 + it.sleeps.woken, sum.1 + it.sleeps.ended));
    Err(Error::Unpredictable(if lost > MAX_LOST_SHARE {
        format!(
            "{} of its time was lost, and who waited for whom then is not known; record with a larger --buffer-size, or leave that time out with --from and --until",
            percent(lost)
        )
    } else if woken * 2 < ended {
        "most of its waits have no recorded wake-up; record again with this release".into()
    } else {
        return Ok(());
    }))
}

fn require_free_pace(throttled: f64, paced: f64) -> Result<(), Error> {
    Err(Error::Unpredictable(if throttled > MAX_THROTTLED_SHARE {
        "a CPU quota sets its pace; raise that first, or try --remove '[throttled]'".into()
    } else if paced >= 0.5 {
        "a timer, or the arrival of work from outside, sets its pace, so shorter waits would only leave it idle for longer; predict its spans with --spans".into()
    } else {
        return Ok(());
    }))
}

/// `length` gives that of the span at a position, by the stopwatches of one replay.
fn by_group(
    spans: &[Span],
    stopwatches: &[Nanos],
    alternatives: &[Alternative],
    length: impl Fn(&[Nanos], usize) -> Nanos,
) -> Vec<GroupPrediction> {
    let mut other_sums = List::<GroupIx, Vec<Nanos>>::default();
    let mut all = List::<GroupIx, [(Sum, Lengths); 2]>::default();
    for (position, span) in spans.iter().enumerate() {
        // A sum leaves out what has no length.
        let lengths = [span.time.length(), length(stopwatches, position).max(Nanos(1))];
        let sums = other_sums.entry(span.group);
        sums.resize(alternatives.len(), Nanos::ZERO);
        for (sum, alternative) in sums.iter_mut().zip(alternatives) {
            *sum += length(&alternative.stopwatches, position);
        }
        for ((sum, all), length) in all.entry(span.group).iter_mut().zip(lengths) {
            sum.add(length);
            all.add(length);
        }
    }
    let present = Vec::from_iter(all.iter().filter(|(_, it)| it[0].0.count > 0).map(|(at, _)| at));
    let mut groups = Vec::from_iter(present.into_iter().map(|group| {
        let both = std::mem::take(&mut all[group]);
        let sums = both.each_ref().map(|(sum, _)| *sum);
        let others = other_sums[group].iter().map(|sum| Nanos(sum.0 / sums[0].count));
        let range = Range::of(sums[1].mean().unwrap_or_default(), others);
        let percentiles = both.map(|(_, lengths)| lengths.percentiles());
        GroupPrediction { group, sums, percentiles, range }
    }));
    groups.sort_by_key(|it| Reverse(it.sums[0].time));
    groups
}
