//! The timeline and the findings as JSON. Long tables are flat lists of numbers, in which -1 is none.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use offtrace_format::{Nanos, printable};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use super::command_line;
use super::names::{CallTree, Texts};
use crate::base::ids::{Position, ThreadIx};
use crate::base::interval::Interval;
use crate::base::words::{frame, shortened};
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::full_name;
use crate::compute::findings::finding::Stall;
use crate::compute::path::step::{Part, Step};
use crate::compute::path::subject::Subject;
use crate::compute::profiles::flame::MERGED;
use crate::compute::profiles::lines::Side;
use crate::compute::profiles::profile::Profile;
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::groups::Group;
use crate::compute::timeline::grid::Grid;
use crate::compute::timeline::heat_map::{HeatMap, column_width};
use crate::compute::timeline::paths::ShortPath;
use crate::compute::timeline::slices::Kept;
use crate::compute::timeline::tracks::Category;
use crate::compute::timeline::whole::{Followed, Timeline};
use crate::ingest::slice::{Actor, Wait};
use crate::present::naming;
use crate::present::views::commands::Commands;
use crate::present::views::commands::option;
use crate::present::views::findings::{Findings, evidence, sentence};
use crate::query::choices::Weight;
use crate::query::options::Query;

const MAX_NAME_CHARACTERS: usize = 40;
const MAX_SENTENCE_CHARACTERS: usize = 1200;
/// Threads without a track that a path or a span names.
const MAX_GUESTS: usize = 1000;
const MAX_RUNNING_STACKS: usize = 10_000;
const NONE: i64 = -1;

pub struct Report<'a> {
    pub query: &'a Query,
    pub weight: Weight,
    pub profile: &'a Profile,
    pub timeline: &'a Timeline,
    pub findings: &'a Findings<'a>,
    pub finder: &'a SpanFinder<'a>,
}

struct Encoder<'a> {
    analysis: &'a Analysis<'a>,
    timeline: &'a Timeline,
    texts: Texts,
    tree: CallTree,
    nodes: FxHashMap<Part, i64>,
    categories: IndexSet<Category, FxBuildHasher>,
    guests: IndexSet<ThreadIx, FxBuildHasher>,
    paths: Vec<[Vec<i64>; 2]>,
}

/// No axis is centuries long.
fn number(time: Nanos) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

impl Report<'_> {
    /// With a warning, if there is one.
    pub fn json(&self) -> (Value, Option<String>) {
        let Self { query, timeline, findings, .. } = *self;
        let (analysis, filter) = (findings.analysis, &query.filter);
        let (tree, nodes, categories, guests, paths) = Default::default();
        let texts = Texts::new();
        let mut page =
            Encoder { analysis, timeline, texts, tree, nodes, categories, guests, paths };
        let stretches = timeline.axis.stretches.iter();
        let stretches = stretches
            .map(|it| json!([it.start.0, it.unix.length().0, it.unix.start.0.to_string()]));
        let only = analysis.catalog.recordings.values().next();
        let only = only.filter(|_| analysis.catalog.recordings.len() == 1);
        let merged = &timeline.merged;
        // In this order, what matters most gets its names first.
        let mut data = json!({
            "inputs": findings.commands.inputs(),
            "options": command_line::options(query),
            "lengthOptions": command_line::length_options(query),
            "lengths": [filter.min.map(number), filter.max.map(number)],
            "rules": findings.commands.reason_rules(),
            "hasManyHosts": analysis.catalog.has_many_hosts(),
            "heatWidth": column_width(&timeline.axis).0,
            "tids": Vec::from_iter(filter.tids.iter().map(|tid| tid.0)),
            "hasWindow": filter.has_window(),
            "hasReasons": !filter.reasons.is_empty(),
            "lacksIdle": filter.hide_idle,
            "lacksWaits": filter.selects_waits(),
            "weight": clap::ValueEnum::to_possible_value(&self.weight).map(|it| it.get_name().to_owned()),
            "length": timeline.axis.length.0,
            "stretches": Vec::from_iter(stretches),
            "offset": only.map(|it| it.since_start(it.analyzed().start).0),
            "findings": self.findings(&mut page),
            "command": timeline.command.as_ref().map(|command| page.moment(command)),
            "lines": page.lines(),
            "spans": self.spans(&mut page),
            "slices": page.slices(),
            "shares": page.shares(self.profile, self.weight),
            "bands": page.bands(),
            "byBand": grid(&merged.by_band, false),
            "byLine": grid(&merged.by_line, true),
            "longestMerged": merged.longest_merged.map(number),
            "tracks": page.tracks(findings.commands),
            "categories": Vec::from_iter(page.categories.iter().map(|&it| category(analysis, it))),
            "paths": page.paths,
            "texts": page.texts.finish(),
        });
        let warning = page.tree.has_merged.then(|| {
            format!("to keep the page small, the smallest stacks end in {MERGED}; narrow the filters to see them")
        });
        data["tree"] = page.tree.finish();
        (data, warning)
    }

    fn findings(&self, page: &mut Encoder) -> Value {
        let Findings { analysis, pools, findings, commands } = *self.findings;
        let text = |text: String| shortened(&printable(&text), MAX_SENTENCE_CHARACTERS);
        let rows = findings.iter().zip(&self.timeline.findings).map(|(finding, stall)| {
            json!({
                "kind": finding.kind.name(),
                "lines": sentence::lines(analysis, pools, finding).map(text),
                "group": finding.requests.as_ref().and_then(|_| self.group_of(finding.longest)),
                "next": evidence::command(analysis, finding, commands),
                "moment": page.moment(stall),
            })
        });
        rows.collect()
    }

    /// The position of the shown group that has this request.
    fn group_of(&self, Stall { thread, time }: Stall) -> Option<usize> {
        let has_it = |group: &Group| {
            group.slowest.iter().any(|span| span.thread == thread && span.time == time)
        };
        self.timeline.groups.iter().position(has_it)
    }

    fn spans(&self, page: &mut Encoder) -> Value {
        let groups = self.timeline.groups.iter().zip(&self.timeline.spans).map(|(group, shown)| {
            let rows = Vec::from_iter(shown.spans.iter().flat_map(|(span, path)| {
                let time = page.place(span.thread, span.time);
                [
                    page.track(span.thread),
                    number(time.start),
                    number(time.length()),
                    page.path(path),
                ]
            }));
            let own = &self.finder.groups[group.group];
            json!({
                "rows": rows,
                "cells": self.heat_cells(&shown.heat_map, page),
                "name": shortened(&printable(&own.name), 2 * MAX_NAME_CHARACTERS),
                "option": option("--name", &own.name),
                "kind": own.kind.name(),
                "isInferred": group.is_inferred,
                "count": group.sum.count,
                "p50": group.p50.0,
                "p99": group.p99.0,
            })
        });
        groups.collect()
    }

    /// Each has its columns, its bin and its count, and then the name and the time of each part.
    fn heat_cells(&self, heat_map: &HeatMap, page: &mut Encoder) -> Vec<Vec<i64>> {
        let (directory, mut names) = (&self.finder.services.directory, BTreeMap::new());
        let cells = heat_map.sorted().into_iter().map(|(key, cell)| {
            let mut row = Vec::from([key.first_column, key.last_column, key.bin].map(i64::from));
            row.push(cell.count as i64);
            for (part, time) in cell.parts.iter() {
                let add = || page.texts.add(&directory.part_name(page.analysis, part)) as i64;
                row.extend([*names.entry(part).or_insert_with(add), number(time)]);
            }
            row
        });
        cells.collect()
    }
}

fn name(text: &str) -> String {
    shortened(&frame(text), MAX_NAME_CHARACTERS)
}

fn grid(grid: &Grid, has_counts: bool) -> Value {
    let cells = grid.cells().into_iter().flat_map(|((row, column), cell)| {
        [row.into(), column.into(), cell.time.0].into_iter().chain(has_counts.then_some(cell.count))
    });
    json!({ "width": grid.width().0, "cells": Vec::from_iter(cells) })
}

fn category(analysis: &Analysis, category: Category) -> Value {
    match category {
        Category::Running => json!(["[on CPU]", false]),
        Category::Lost => json!(["[lost]", false]),
        Category::Waiting(reason) => json!([analysis.classifier.name(reason), false]),
        Category::Estimated(reason) => json!([analysis.classifier.name(reason), true]),
    }
}

impl Encoder<'_> {
    fn place(&self, thread: ThreadIx, time: Interval) -> Interval {
        self.timeline.axis.place(self.analysis.catalog.process_of(thread).recording, time)
    }

    /// A guest's number follows that of the track for all other threads, which takes the rest.
    fn track(&mut self, thread: ThreadIx) -> i64 {
        let tracks = &self.timeline.tracks;
        let has_room = self.guests.len() < MAX_GUESTS || self.guests.contains(&thread);
        match tracks.has_own_track(thread) || !has_room {
            true => tracks.track(thread).into(),
            false => (tracks.threads.len() + 1 + self.guests.insert_full(thread).0) as i64,
        }
    }

    fn category(&mut self, category: Category) -> i64 {
        self.categories.insert_full(category).0 as i64
    }

    fn node(&mut self, part: Part) -> i64 {
        let side = if part == Part::OnCpu { Side::Running } else { Side::Waiting };
        let add = || self.tree.add(&naming::labels(self.analysis, part), side) as i64;
        *self.nodes.entry(part.without_actor()).or_insert_with(add)
    }

    fn moment(&mut self, (Subject { thread, time, .. }, steps): &Followed<Subject>) -> Value {
        let (time, track, path) =
            (self.place(*thread, *time), self.track(*thread), self.path(steps));
        json!({ "track": track, "start": time.start.0, "end": time.end.0, "path": path })
    }

    fn path(&mut self, ShortPath { steps, sums }: &ShortPath) -> i64 {
        if steps.is_empty() {
            return NONE;
        }
        let rows =
            [steps, sums].map(|steps| steps.iter().flat_map(|step| self.step(step)).collect());
        self.paths.push(rows);
        self.paths.len() as i64 - 1
    }

    fn step(&mut self, step: &Step) -> [i64; 6] {
        let category = self.category(Category::of(self.analysis, step.part));
        let doing = self.texts.add(&naming::doing(self.analysis, step.part)) as i64;
        let (track, length) = (self.track(step.thread), number(step.time.length()));
        [track, length, category, doing, self.node(step.part), step.count as i64]
    }

    fn lines(&mut self) -> Vec<i64> {
        let lines = self.timeline.tracks.lines.iter();
        Vec::from_iter(lines.flat_map(|line| match line.part {
            Some(part) => [line.band.into(), self.node(part)],
            None => [line.band.into(), self.tree.merged(0) as i64],
        }))
    }

    fn bands(&mut self) -> Vec<i64> {
        let bands = self.timeline.tracks.bands.iter();
        Vec::from_iter(bands.flat_map(|&(track, category)| [track.into(), self.category(category)]))
    }

    /// By track and time. Each begins with its distance from the end of the one before on its track.
    fn slices(&mut self) -> Vec<i64> {
        let Timeline { kept, tracks, .. } = self.timeline;
        let described = kept.iter().map(|(slice, steps)| {
            let about = slice.wait.map(|wait| self.wait(&wait, steps));
            (tracks.track(slice.thread), slice, about)
        });
        let mut described = Vec::from_iter(described);
        described.sort_by_key(|&(track, slice, _)| (track, slice.time.start));
        let (mut rows, mut last) = (Vec::new(), (0, Nanos::ZERO));
        for (track, &Kept { time, ready, lines, .. }, about) in described {
            let (last_track, last_end) = std::mem::replace(&mut last, (track, time.end));
            let since = if last_track == track { last_end } else { Nanos::ZERO };
            let [first, second] = lines.map(|line| line.map_or(NONE, i64::from));
            rows.extend([number(time.start) - number(since), first, number(ready - time.start)]);
            rows.extend(
                about
                    .iter()
                    .flat_map(|&it| [second, number(time.end - ready)].into_iter().chain(it)),
            );
        }
        rows
    }

    /// Who ended it, its object, its path, and which of its ends are cut.
    fn wait(&mut self, wait: &Wait, steps: &ShortPath) -> [i64; 4] {
        let (analysis, catalog) = (self.analysis, self.analysis.catalog);
        let waker = wait.waker().map(|waker| match waker.actor {
            Actor::Thread(_) | Actor::Outsider(_) => naming::actor(analysis, waker.actor),
            _ => analysis.waker_name(waker, analysis.reason(wait.kind())),
        });
        let actor = waker.or_else(|| Some(naming::actor(analysis, wait.preemptor()?)));
        let object =
            wait.object.map(|it| full_name(catalog, catalog.threads[wait.thread].process, it));
        let [actor, object] =
            [actor, object].map(|it| it.map_or(NONE, |it| self.texts.add(&it) as i64));
        let cuts = i64::from(wait.is_cut_at_start) + 2 * i64::from(wait.is_cut_at_end);
        [actor, object, self.path(steps), cuts]
    }

    /// How the running and the lost time of each track divides among stacks, as far as it counts.
    fn shares(&mut self, profile: &Profile, weight: Weight) -> Vec<i64> {
        let mut times = IndexMap::<_, Nanos, FxBuildHasher>::default();
        for (key, sums) in profile.rows().filter(|(key, _)| key.activity.has(weight.of_time())) {
            let part = match key.activity {
                Activity::Running => Part::OnCpu,
                Activity::Lost => Part::Unknown,
                Activity::Waiting(_) => continue,
            };
            let Some(line) = self.timeline.tracks.line(key.thread, part) else { continue };
            *times.entry((line, key.activity, key.stack)).or_default() += sums.whole.time;
        }
        times.sort_by_cached_key(|_, &time| Reverse(time));
        let mut rows = IndexMap::<_, Nanos, FxBuildHasher>::default();
        for (rank, ((line, activity, stack), time)) in times.into_iter().enumerate() {
            let side = if activity == Activity::Running { Side::Running } else { Side::Waiting };
            let node = match rank < MAX_RUNNING_STACKS {
                true => self.tree.add(&self.analysis.frames(activity, stack, false), side),
                false => self.tree.merged(0),
            };
            *rows.entry((line, node)).or_default() += time;
        }
        let rows = rows.into_iter();
        Vec::from_iter(
            rows.flat_map(|((line, node), time)| [line.into(), node as i64, number(time)]),
        )
    }

    /// What a time on the axis lacks to be one since the start of the thread's recording.
    fn offset(&self, thread: ThreadIx) -> i64 {
        let recording = self.analysis.catalog.recording_of(thread);
        let analyzed = recording.analyzed();
        number(recording.since_start(analyzed.start)) - number(self.place(thread, analyzed).start)
    }

    /// The threads' own, then that of all others, then the guests'.
    fn tracks(&self, commands: Commands) -> Value {
        let (catalog, own) = (self.analysis.catalog, &self.timeline.tracks.threads);
        let has_many_hosts = catalog.has_many_hosts();
        let track = |&at: &ThreadIx| {
            let (thread, process) = (&catalog.threads[at], catalog.process_of(at));
            let place = match catalog.recordings.len() {
                1 => String::new(),
                _ if has_many_hosts => name(&catalog.host_of(at).to_utf8()),
                _ => format!("recording {}", process.recording.get() + 1),
            };
            json!([
                name(&thread.comm.to_utf8()),
                thread.tid.0,
                process.pid.0,
                place,
                commands.recording(at),
                self.offset(at),
            ])
        };
        json!({
            "own": Vec::from_iter(own.iter().map(track)),
            "otherCount": self.analysis.threads().count() - own.len(),
            "guests": Vec::from_iter(self.guests.iter().map(track)),
        })
    }
}
