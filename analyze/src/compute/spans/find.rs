//! Hands out the selected spans: the marked ones, or in a trace without marks the busy periods.

use indexmap::IndexSet;
use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::busy::BusyPeriods;
use super::idle::idle_places;
use super::marks::Pairing;
use super::span::Found;
use super::teams::group_names;
use crate::base::error::Error;
use crate::base::ids::{GroupIx, List, PoolIx, Position, RecordingIx, SignatureIx};
use crate::base::interval::Interval;
use crate::compute::analysis::Analysis;
use crate::compute::causes::context::Context;
use crate::compute::pools::Pools;
use crate::ingest::slice::{Wait, WaitKind};
use crate::query::pattern::Pattern;

pub struct GroupName {
    pub name: String,
    /// The waits between busy periods. Empty if its spans are marked.
    pub idle: Vec<WaitKind>,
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
}

impl<'a> SpanFinder<'a> {
    pub fn new(
        analysis: &'a Analysis,
        context: &'a Context,
        pools: &'a Pools,
        name: Option<&Pattern>,
    ) -> Result<Self, Error> {
        let mut names = IndexSet::new();
        let mut group = |name: String| GroupIx::new(names.insert_full(name).0);
        let recordings = analysis.catalog.recordings.values();
        let marked: List<RecordingIx, Vec<GroupIx>> =
            recordings.map(|it| it.span_names().map(&mut group).collect()).collect();
        let mut idle = List::<GroupIx, Vec<WaitKind>>::default();
        let ends = if marked.values().any(|groups| !groups.is_empty()) {
            Ends::Marks(marked)
        } else {
            let places = idle_places(analysis, context, pools)?;
            let place = |(key, name)| {
                let group = group(name);
                idle.entry(group).push(places[&key]);
                (key, group)
            };
            let names = group_names(analysis, (context, pools), &places)?;
            Ends::IdleWaits(names.into_iter().map(place).collect())
        };
        let matcher = name.map(|name| name.resolve(&names)).transpose()?;
        let group = |(position, name): (usize, String)| GroupName {
            is_selected: matcher.as_ref().is_none_or(|matcher| matcher.is_match(&name)),
            idle: std::mem::take(idle.entry(GroupIx::new(position))),
            name,
        };
        let groups = names.into_iter().enumerate().map(group).collect();
        Ok(Self { analysis, context, pools, groups, ends })
    }

    pub fn has_marks(&self) -> bool {
        matches!(self.ends, Ends::Marks(_))
    }

    /// Those of the selected groups and threads that lie in the window.
    pub fn each(&self, mut take: impl FnMut(Found)) -> Result<(), Error> {
        let Analysis { catalog, selection, model, .. } = self.analysis;
        let take = &mut |found @ (Found::Span(span) | Found::Flawed(span, _)): Found| {
            let window = catalog.recording_of(span.thread).window;
            let is_empty = matches!(found, Found::Span(_)) && span.time.is_empty();
            if self.groups[span.group].is_selected
                && selection.has_thread(span.thread)
                && window.start <= span.time.start
                && span.time.end <= window.end
                && !is_empty
            {
                take(found);
            }
        };
        match &self.ends {
            Ends::Marks(groups) => self.each_marked(groups, take),
            Ends::IdleWaits(groups) => {
                let idle = |wait: &Wait| {
                    let signature = self.context.traits(wait.kind())?.signature;
                    groups.get(&(self.pools.of(wait.thread), signature)).copied()
                };
                let mut periods = BusyPeriods::default();
                model.scan_forward(|segment| {
                    periods.read(segment, idle, take);
                    Ok(())
                })?;
                periods.finish(take);
                Ok(())
            }
        }
    }

    fn each_marked(
        &self,
        groups: &List<RecordingIx, Vec<GroupIx>>,
        take: &mut impl FnMut(Found),
    ) -> Result<(), Error> {
        let (mut pairing, mut last) = (Pairing::default(), None::<(RecordingIx, Nanos)>);
        self.analysis.model.scan_forward(|segment| {
            match last.replace((segment.recording, segment.time.end)) {
                Some((recording, _)) if recording != segment.recording => pairing.finish(take),
                Some((_, end)) if end < segment.time.start => {
                    pairing.lose(Interval { start: end, end: segment.time.start });
                }
                _ => {}
            }
            segment.clues.lost_marks.iter().for_each(|&time| pairing.lose(time));
            for mark in &segment.clues.marks {
                if let Some(&group) = groups[segment.recording].get(mark.fact.span as usize) {
                    pairing.mark((mark.thread, group), (mark.time, mark.fact.is_end), take);
                }
            }
            Ok(())
        })?;
        pairing.finish(take);
        Ok(())
    }
}
