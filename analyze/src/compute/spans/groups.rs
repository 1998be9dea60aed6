//! The spans of each group: their percentiles, the slowest, and a sample of the rest.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use super::find::SpanFinder;
use super::span::{Found, Span, SpanDetail, SpanKind};
use crate::base::error::Error;
use crate::base::ids::{GroupIx, List};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::percentiles::Lengths;
use crate::compute::requests::request::TimeParts;
use crate::model::totals::Sum;

const MAX_SLOWEST: usize = 1000;
const MAX_SAMPLED: usize = 16_384;

pub struct Group {
    pub group: GroupIx,
    pub sum: Sum,
    pub p50: Nanos,
    pub p99: Nanos,
    pub parts: TimeParts,
    /// Some of its parts are.
    pub is_inferred: bool,
    /// They are among its spans, each with the time that it is known to have taken.
    pub unanswered: u64,
    /// By [`Flaw`](super::span::Flaw).
    pub flawed: [u64; 4],
    /// The slowest first, in both.
    pub slowest: Vec<Span>,
    pub sample: Vec<Span>,
}

#[derive(Default)]
struct Collected {
    sum: Sum,
    lengths: Lengths,
    parts: TimeParts,
    is_inferred: bool,
    unanswered: u64,
    flawed: [u64; 4],
    slowest: Vec<Span>,
    /// No shorter span is among the slowest.
    bar: Nanos,
    sample: Vec<Span>,
}

/// By kind, and those with the most time first. `--min` and `--max` go by the lengths of the spans.
pub fn groups(analysis: &Analysis, finder: &SpanFinder) -> Result<Vec<Group>, Error> {
    groups_with(analysis, finder, |_, _| {})
}

/// The same, and `observe` gets each span that counts.
pub fn groups_with(
    analysis: &Analysis,
    finder: &SpanFinder,
    mut observe: impl FnMut(Span, SpanDetail),
) -> Result<Vec<Group>, Error> {
    let (mut all, mut random) =
        (List::<GroupIx, Collected>::default(), fastrand::Rng::with_seed(0));
    finder.each_with_detail(|found, detail| match found {
        Found::Span(span) if analysis.model.scope.lengths.contains(&span.time.length()) => {
            observe(span, detail);
            all.entry(span.group).add(span, detail, &mut random);
        }
        Found::Span(_) => {}
        Found::Flawed(span, flaw) => all.entry(span.group).flawed[flaw as usize] += 1,
    })?;
    let finish = |(group, _)| std::mem::take(all.entry(group)).finish(group);
    let mut groups = Vec::from_iter(finder.groups.iter().map(finish));
    groups.retain(|it| {
        it.sum.count > 0 || finder.groups[it.group].kind != SpanKind::Busy && it.flawed != [0; 4]
    });
    groups.sort_by_key(|it| (finder.groups[it.group].kind, Reverse(it.sum.time)));
    Ok(groups)
}

impl Collected {
    #[inline]
    fn add(&mut self, span: Span, detail: SpanDetail, random: &mut fastrand::Rng) {
        self.parts.add_all(detail.parts);
        self.is_inferred |= detail.is_inferred;
        self.unanswered += u64::from(detail.is_unanswered);
        let length = span.time.length();
        self.sum.add(length);
        self.lengths.add(length);
        if length >= self.bar {
            self.slowest.push(span);
            if self.slowest.len() >= 2 * MAX_SLOWEST {
                self.keep_slowest();
            }
        }
        if self.sample.len() < MAX_SAMPLED {
            self.sample.push(span);
        } else if let Some(place) = self.sample.get_mut(random.u64(..self.sum.count) as usize) {
            *place = span;
        }
    }

    fn keep_slowest(&mut self) {
        rank(&mut self.slowest);
        self.slowest.truncate(MAX_SLOWEST);
        self.bar = self.slowest.last().map_or(Nanos::ZERO, |span| span.time.length());
    }

    fn finish(mut self, group: GroupIx) -> Group {
        self.keep_slowest();
        rank(&mut self.sample);
        let Self { sum, lengths, parts, is_inferred, unanswered, flawed, slowest, sample, .. } =
            self;
        let [p50, p99] = lengths.percentiles().map(|length| length.min(sum.max));
        Group { group, sum, p50, p99, parts, is_inferred, unanswered, flawed, slowest, sample }
    }
}

fn rank(spans: &mut [Span]) {
    spans.sort_unstable_by_key(|it| (Reverse(it.time.length()), it.time.start, it.thread));
}
