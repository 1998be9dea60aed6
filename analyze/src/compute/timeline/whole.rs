//! Puts the timeline together: tracks, slices, spans, and the paths of all that can be picked.

use indexmap::IndexSet;

use super::axis::Axis;
use super::heat_map::HeatMap;
use super::paths::{Priority, ShortPath, paths};
use super::slices::{Kept, Slices, SlicesReducer};
use super::tracks::Tracks;
use crate::base::error::Error;
use crate::base::ids::{GroupIx, List};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::findings::finding::Finding;
use crate::compute::path::subject::{self, Scope, Subject};
use crate::compute::profiles::profile::Profile;
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::groups::{Group, groups_with};
use crate::compute::spans::span::{Span, SpanKind};

/// Of served requests and marked spans.
const MAX_SERVICES: usize = 8;
/// Of calls and busy periods, which are shown only where there is no service.
const MAX_OTHER_GROUPS: usize = 3;
const MAX_SLOWEST: usize = 100;
const MAX_SPANS_OF_GROUP: usize = 2500;
const LONG_WAITS: usize = 3000;
const MAX_VICTIMS: usize = 3;

/// Something that can be picked, and its critical path.
pub type Followed<T> = (T, ShortPath);

pub struct Timeline {
    pub axis: Axis,
    pub tracks: Tracks,
    /// Its kept slices have moved to `kept`.
    pub merged: Slices,
    /// The waits that are not idle come first, and of those the longest.
    pub kept: Vec<Followed<Kept>>,
    /// The longest stall of each.
    pub findings: Vec<Followed<Subject>>,
    pub command: Option<Followed<Subject>>,
    pub groups: Vec<Group>,
    /// One for each group.
    pub spans: Vec<ShownSpans>,
}

pub struct ShownSpans {
    pub heat_map: HeatMap,
    /// The first is of median length.
    pub spans: Vec<Followed<Span>>,
}

impl Timeline {
    /// `profile` is by thread.
    pub fn new(
        analysis: &Analysis,
        (context, profile): (&Context, &Profile),
        findings: &[Finding],
        finder: &SpanFinder,
    ) -> Result<Self, Error> {
        let witnesses = findings
            .iter()
            .flat_map(|it| it.victims.iter().copied().take(MAX_VICTIMS).chain([it.longest.thread]));
        let axis = Axis::new(analysis.catalog);
        let tracks = Tracks::new(analysis, profile, &Vec::from_iter(witnesses));
        let stalls = Vec::from_iter(findings.iter().map(|finding| finding.longest));
        let mut merged =
            analysis.reduce(&SlicesReducer::new(analysis, (&axis, &tracks), stalls))?;
        let kept = std::mem::take(&mut merged.kept).concat();
        let (groups, heat_maps) = shown_groups(analysis, finder, &axis)?;
        let spans = Vec::from_iter(
            groups.iter().zip(&heat_maps).map(|(group, map)| shown_spans(group, map)),
        );

        // `path --span` follows any stretch of a thread, so each of these has a command with the same steps.
        let stretch = |thread, time| Subject { scope: Scope::Span, thread, time };
        let stalls =
            Vec::from_iter(findings.iter().map(|it| stretch(it.longest.thread, it.longest.time)));
        let command = subject::command(analysis)
            .filter(|it| !it.time.is_empty() && !analysis.filter.selects_threads());
        let evidence = stalls.iter().chain(&command).map(|&subject| (subject, Priority::Evidence));
        let of_spans =
            spans.iter().flat_map(|spans| spans.iter().enumerate()).map(|(rank, span)| {
                let priority =
                    if rank <= MAX_SLOWEST { Priority::SlowSpan } else { Priority::OtherSpan };
                (stretch(span.thread, span.time), priority)
            });
        let of_waits =
            kept.iter().filter_map(|slice| slice.wait).enumerate().map(|(rank, wait)| {
                let priority =
                    if rank < LONG_WAITS { Priority::LongWait } else { Priority::OtherWait };
                (stretch(wait.thread, Interval { start: wait.start, end: wait.end }), priority)
            });
        let subjects = Vec::from_iter(evidence.chain(of_spans).chain(of_waits));

        let mut all = paths(analysis, context, &subjects)?.into_iter();
        let mut next = || all.next().unwrap_or_default();
        let findings = stalls.into_iter().map(|stall| (stall, next())).collect();
        let command = command.map(|command| (command, next()));
        let follow_group = |(heat_map, spans): (_, Vec<Span>)| ShownSpans {
            heat_map,
            spans: spans.into_iter().map(|span| (span, next())).collect(),
        };
        let spans = heat_maps.into_iter().zip(spans).map(follow_group).collect();
        let follow = |slice: Kept| (slice, slice.wait.map(|_| next()).unwrap_or_default());
        let kept = kept.into_iter().map(follow).collect();
        Ok(Self { axis, tracks, merged, kept, findings, command, groups, spans })
    }
}

fn shown_groups(
    analysis: &Analysis,
    finder: &SpanFinder,
    axis: &Axis,
) -> Result<(Vec<Group>, Vec<HeatMap>), Error> {
    let (mut heat_maps, mut random) =
        (List::<GroupIx, HeatMap>::default(), fastrand::Rng::with_seed(0));
    let mut groups = groups_with(analysis, finder, |span, detail| {
        heat_maps.entry(span.group).add(analysis.catalog, axis, (span, detail), &mut random);
    })?;
    groups.retain(|group| group.sum.count > 0);
    let services =
        groups.partition_point(|group| finder.groups[group.group].kind <= SpanKind::Served);
    groups.truncate(if services > 0 { services.min(MAX_SERVICES) } else { MAX_OTHER_GROUPS });
    let heat_maps =
        groups.iter().map(|group| std::mem::take(heat_maps.entry(group.group))).collect();
    Ok((groups, heat_maps))
}

fn shown_spans(group: &Group, heat_map: &HeatMap) -> Vec<Span> {
    let usual = group.sample.get(group.sample.len() / 2);
    let first = usual.into_iter().chain(group.slowest.iter().take(MAX_SLOWEST)).copied();
    let spans = IndexSet::<Span>::from_iter(first.chain(heat_map.examples()));
    spans.into_iter().take(MAX_SPANS_OF_GROUP).collect()
}
