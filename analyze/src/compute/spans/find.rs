//! Hands out the selected spans: requests, and either the marked spans or the busy periods.

use indexmap::IndexSet;
use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::busy::BusyPeriods;
use super::idle::idle_places;
use super::marks::Pairing;
use super::span::{Flaw, Found, Span, SpanDetail, SpanKind};
use super::teams::group_names;
use crate::base::error::Error;
use crate::base::ids::{
    GroupIx, List, PoolIx, Position, RecordingIx, ServiceIx, SignatureIx, ThreadIx,
};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::requests::clocks::{Clocks, Reading, SliceFeed};
use crate::compute::requests::request::{Ending, TimeParts};
use crate::compute::requests::services::Services;
use crate::compute::requests::tracker::each_request;
use crate::compute::requests::turns::Side;
use crate::ingest::slice::{Wait, WaitKind};
use crate::query::pattern::Pattern;

pub struct GroupName {
    pub name: String,
    pub kind: SpanKind,
    /// The waits between busy periods. Empty for the other kinds.
    pub idle: Vec<WaitKind>,
    /// What else `--name` matches: the pools of its threads.
    aliases: Vec<String>,
    is_selected: bool,
}

enum Ends {
    /// The group of each `--span` of each recording.
    Marks(List<RecordingIx, Vec<GroupIx>>),
    IdleWaits(FxHashMap<(PoolIx, SignatureIx), GroupIx>),
}

pub struct SpanFinder<'a> {
    analysis: &'a Analysis<'a>,
    context: &'a Context<'a>,
    pools: &'a Pools,
    pub groups: List<GroupIx, GroupName>,
    ends: Ends,
    pub services: Services,
    request_groups: FxHashMap<ServiceIx, GroupIx>,
    /// Their spans are requests, so they have no busy periods.
    serving: FxHashSet<ThreadIx>,
}

impl<'a> SpanFinder<'a> {
    pub fn new(
        analysis: &'a Analysis,
        context: &'a Context,
        pools: &'a Pools,
        name: Option<&Pattern>,
    ) -> Result<Self, Error> {
        Self::with(analysis, context, pools, name, Services::read(analysis, context)?)
    }

    /// Without requests, so that each span is the time of one thread.
    pub fn of_threads(
        analysis: &'a Analysis,
        context: &'a Context,
        pools: &'a Pools,
        name: Option<&Pattern>,
    ) -> Result<Self, Error> {
        Self::with(analysis, context, pools, name, Services::default())
    }

    fn with(
        analysis: &'a Analysis,
        context: &'a Context,
        pools: &'a Pools,
        name: Option<&Pattern>,
        services: Services,
    ) -> Result<Self, Error> {
        let (mut groups, ends) = thread_groups(analysis, context, pools)?;
        let (mut request_groups, mut serving) = (FxHashMap::default(), FxHashSet::default());
        for (service, key, _) in services.directory.iter() {
            let sums = &services.sums[service];
            if sums.takes_turns() || sums.untimed > 0 {
                let kind =
                    if key.side == Side::Served { SpanKind::Served } else { SpanKind::Called };
                let own_pools = IndexSet::<PoolIx>::from_iter(
                    sums.threads.iter().map(|&thread| pools.of(thread)),
                );
                let aliases =
                    own_pools.into_iter().map(|pool| pools.name(pool).to_owned()).collect();
                let name = services.directory.name(service);
                request_groups.insert(
                    service,
                    groups.push(GroupName {
                        name,
                        kind,
                        idle: Vec::new(),
                        aliases,
                        is_selected: true,
                    }),
                );
                serving.extend(
                    sums.threads.iter().filter(|_| kind == SpanKind::Served && sums.takes_turns()),
                );
            }
        }
        let names = groups.values().flat_map(|group| group.aliases.iter().chain([&group.name]));
        if let Some(matcher) = name.map(|name| name.resolve(names)).transpose()? {
            for group in groups.values_mut() {
                group.is_selected =
                    group.aliases.iter().chain([&group.name]).any(|name| matcher.is_match(name));
            }
        }
        Ok(Self { analysis, context, pools, groups, ends, services, request_groups, serving })
    }

    pub fn has_marks(&self) -> bool {
        matches!(self.ends, Ends::Marks(_))
    }

    /// Those of the selected groups and threads that lie in the window.
    pub fn each(&self, mut take: impl FnMut(Found)) -> Result<(), Error> {
        self.each_with_detail(|found, _| take(found))
    }

    pub fn each_with_detail(&self, mut take: impl FnMut(Found, SpanDetail)) -> Result<(), Error> {
        let Analysis { catalog, selection, .. } = self.analysis;
        let take = &mut |found @ (Found::Span(span) | Found::Flawed(span, _)): Found,
                         detail: SpanDetail| {
            let window = catalog.recording_of(span.thread).window;
            let is_empty = matches!(found, Found::Span(_)) && span.time.is_empty();
            if self.groups[span.group].is_selected
                && selection.has_thread(span.thread)
                && window.start <= span.time.start
                && span.time.end <= window.end
                && !is_empty
            {
                take(found, detail);
            }
        };
        if !self.request_groups.is_empty() {
            self.each_request(take)?;
        }
        let take = &mut |found, parts: &TimeParts| take(found, SpanDetail::of(parts));
        match &self.ends {
            Ends::Marks(groups) => self.each_marked(groups, take),
            Ends::IdleWaits(groups) => self.each_busy(groups, take),
        }
    }

    fn each_request(&self, take: &mut impl FnMut(Found, SpanDetail)) -> Result<(), Error> {
        let read = each_request(self.analysis.model, self.context, |request| {
            let Some(&group) = self.request_groups.get(&request.service) else { return };
            let (span, sums) = (
                Span { group, thread: request.thread, time: request.time },
                &self.services.sums[request.service],
            );
            let found = match request.ending {
                _ if !sums.takes_turns() => Found::Flawed(span, Flaw::Untimed),
                _ if sums.counts(request) => Found::Span(span),
                Ending::Lost => Found::Flawed(span, Flaw::Lost),
                Ending::Untimed => Found::Flawed(span, Flaw::Untimed),
                _ => Found::Flawed(span, Flaw::Unfinished),
            };
            let (parts, is_inferred) = (&request.breakdown.parts, request.breakdown.is_inferred);
            take(
                found,
                SpanDetail {
                    parts,
                    is_inferred,
                    is_unanswered: request.ending != Ending::Answered,
                },
            );
        });
        read.map(drop)
    }

    fn each_busy(
        &self,
        groups: &FxHashMap<(PoolIx, SignatureIx), GroupIx>,
        take: &mut impl FnMut(Found, &TimeParts),
    ) -> Result<(), Error> {
        let idle = |wait: &Wait| {
            let signature = self.context.traits(wait.kind())?.signature;
            groups
                .get(&(self.pools.of(wait.thread), signature))
                .copied()
                .filter(|_| !self.serving.contains(&wait.thread))
        };
        let mut periods = BusyPeriods::default();
        self.analysis.model.scan_forward(|segment| {
            periods.read(segment, self.context, idle, take);
            Ok(())
        })?;
        periods.finish(take);
        Ok(())
    }

    fn each_marked(
        &self,
        groups: &List<RecordingIx, Vec<GroupIx>>,
        take: &mut impl FnMut(Found, &TimeParts),
    ) -> Result<(), Error> {
        let (mut pairing, mut last) = (Pairing::<Reading>::default(), None::<(RecordingIx, Nanos)>);
        let (mut clocks, mut parts) = (Clocks::default(), TimeParts::default());
        let take = &mut |found, [start, end]: [&Reading; 2]| {
            end.parts_since(start, &mut parts);
            take(found, &parts)
        };
        self.analysis.model.scan_forward(|segment| {
            match last.replace((segment.recording, segment.time.end)) {
                Some((recording, _)) if recording != segment.recording => pairing.finish(take),
                Some((_, end)) if end < segment.time.start => {
                    pairing.lose(Interval { start: end, end: segment.time.start });
                }
                _ => {}
            }
            segment.clues.lost_marks.iter().for_each(|&time| pairing.lose(time));
            let (mut marks, mut slices) =
                (Vec::from_iter(&segment.clues.marks), SliceFeed::new(&segment.slices));
            marks.sort_by_key(|mark| mark.time);
            for mark in marks {
                slices.feed_until(mark.time, &mut clocks, self.context);
                if let Some(&group) = groups[segment.recording].get(mark.fact.span as usize) {
                    pairing.mark(
                        (mark.thread, group),
                        (clocks.read(mark.thread, mark.time), mark.fact.is_end),
                        take,
                    );
                }
            }
            slices.feed_until(Nanos::MAX, &mut clocks, self.context);
            Ok(())
        })?;
        pairing.finish(take);
        Ok(())
    }
}

/// The groups of marks, or in a trace without them those of busy periods.
fn thread_groups(
    analysis: &Analysis,
    context: &Context,
    pools: &Pools,
) -> Result<(List<GroupIx, GroupName>, Ends), Error> {
    let mut names = IndexSet::new();
    let mut group = |name: String| GroupIx::new(names.insert_full(name).0);
    let recordings = analysis.catalog.recordings.values();
    let marked: List<RecordingIx, Vec<GroupIx>> =
        recordings.map(|it| it.span_names().map(&mut group).collect()).collect();
    let mut idle = List::<GroupIx, Vec<WaitKind>>::default();
    let (kind, ends) = if marked.values().any(|groups| !groups.is_empty()) {
        (SpanKind::Marked, Ends::Marks(marked))
    } else {
        let places = idle_places(analysis, context, pools)?;
        let place = |(key, name)| {
            let group = group(name);
            idle.entry(group).push(places[&key]);
            (key, group)
        };
        let names = group_names(analysis, (context, pools), &places)?;
        (SpanKind::Busy, Ends::IdleWaits(names.into_iter().map(place).collect()))
    };
    let group = |(position, name)| {
        let idle = std::mem::take(idle.entry(GroupIx::new(position)));
        GroupName { name, kind, idle, aliases: Vec::new(), is_selected: true }
    };
    Ok((names.into_iter().enumerate().map(group).collect(), ends))
}
