//! Puts the timeline together: tracks, slices, spans, and the paths of all that can be picked.

use super::axis::Axis;
use super::paths::{Detail, paths};
use super::slices::{Kept, Slices, SlicesReducer};
use super::tracks::Tracks;
use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::compute::analysis::Analysis;
use crate::compute::causes::context::Context;
use crate::compute::findings::finding::Finding;
use crate::compute::path::step::Step;
use crate::compute::path::subject::{self, Scope, Subject};
use crate::compute::profile::Profile;
use crate::compute::spans::groups::Group;
use crate::compute::spans::span::Span;

const MAX_SPAN_GROUPS: usize = 4;
/// Of each group: so many of the slowest, and a sample of the rest.
const MAX_SLOWEST: usize = 500;
const MAX_SAMPLED: usize = 2000;
const MAX_EXPLAINED_SPANS: usize = 100;
const MAX_VICTIMS: usize = 3;

/// Something that can be picked, and its critical path. That is empty if it was not followed.
pub type Followed<T> = (T, Vec<Step>);

pub struct Timeline<'a> {
    pub axis: Axis,
    pub tracks: Tracks,
    /// Its kept slices have moved to `kept`.
    pub merged: Slices,
    /// The waits that are not idle come first, and of those the longest.
    pub kept: Vec<Followed<Kept>>,
    /// The longest stall of each.
    pub findings: Vec<Followed<Subject>>,
    pub command: Option<Followed<Subject>>,
    pub spans: Vec<(&'a Group, Vec<Followed<Span>>)>,
}

impl<'a> Timeline<'a> {
    /// `profile` is by thread.
    pub fn new(
        analysis: &Analysis,
        (context, profile): (&Context, &Profile),
        findings: &[Finding],
        groups: &'a [Group],
    ) -> Result<Self, Error> {
        let witnesses = findings
            .iter()
            .flat_map(|it| it.victims.iter().copied().take(MAX_VICTIMS).chain([it.longest.thread]));
        let (axis, tracks) = (
            Axis::new(analysis.catalog),
            Tracks::new(analysis, profile, &Vec::from_iter(witnesses)),
        );
        let stalls = Vec::from_iter(findings.iter().map(|finding| finding.longest));
        let mut merged =
            analysis.reduce(&SlicesReducer::new(analysis, (&axis, &tracks), stalls))?;
        let kept = std::mem::take(&mut merged.kept).concat();
        let groups = groups.iter().filter(|it| it.sum.count > 0).take(MAX_SPAN_GROUPS);
        let spans = Vec::from_iter(groups.map(|group| (group, shown_spans(group))));

        let subject = |scope, thread, time| Subject { scope, thread, time };
        let stall = |it: &Finding| subject(Scope::WorstStall, it.longest.thread, it.longest.time);
        let of_span = |span: &Span| subject(Scope::Span, span.thread, span.time);
        let command = subject::command(analysis).filter(|it| !it.time.is_empty());
        let evidence = findings.iter().map(stall).chain(command);
        let waits = kept.iter().filter_map(|slice| slice.wait);
        let waits = waits
            .map(|it| subject(Scope::Wait, it.thread, Interval { start: it.start, end: it.end }));
        let each_span = || spans.iter().flat_map(|(_, spans)| spans.iter().enumerate());
        let slowest = each_span().filter(|&(rank, _)| rank < MAX_EXPLAINED_SPANS);
        let usual = each_span().filter(|&(rank, _)| rank >= MAX_EXPLAINED_SPANS);
        let (slowest, usual) = (slowest.map(|it| of_span(it.1)), usual.map(|it| of_span(it.1)));
        let brief = slowest.clone().chain(waits.clone()).chain(usual).map(|it| (it, Detail::Brief));
        let subjects = Vec::from_iter(evidence.map(|it| (it, Detail::Evidence)).chain(brief));

        let mut all = paths(analysis, context, &subjects)?.into_iter();
        let mut take = |count| Vec::from_iter(all.by_ref().take(count)).into_iter();
        let findings = findings.iter().map(stall).zip(take(findings.len())).collect();
        let command = command.zip(take(command.iter().len()).next());
        let (mut of_slowest, mut of_waits) = (take(slowest.count()), take(waits.count()));
        let mut of_usual = take(usize::MAX);
        let mut follow_span = |(rank, span)| {
            let paths = if rank < MAX_EXPLAINED_SPANS { &mut of_slowest } else { &mut of_usual };
            (span, paths.next().unwrap_or_default())
        };
        let follow_group = |(group, spans): (_, Vec<Span>)| {
            (group, spans.into_iter().enumerate().map(&mut follow_span).collect())
        };
        let spans = spans.into_iter().map(follow_group).collect();
        let follow =
            |slice: Kept| (slice, slice.wait.and_then(|_| of_waits.next()).unwrap_or_default());
        let kept = kept.into_iter().map(follow).collect();
        Ok(Self { axis, tracks, merged, kept, findings, command, spans })
    }
}

/// The slowest first.
fn shown_spans(group: &Group) -> Vec<Span> {
    let slowest = &group.slowest[..group.slowest.len().min(MAX_SLOWEST)];
    let rest = Vec::from_iter(group.sample.iter().filter(|span| !slowest.contains(span)));
    let stride = rest.len().div_ceil(MAX_SAMPLED).max(1);
    slowest.iter().chain(rest.into_iter().step_by(stride)).copied().collect()
}
