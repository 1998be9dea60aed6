//! `spans`: each group's percentiles, and what sets its slowest hundredth apart.

use offtrace_format::Nanos;
use serde_json::{Value, json};

use super::parts;
use crate::base::words::{counted, grouped, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::path::shares::Share;
use crate::compute::spans::excess::Excess;
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::groups::Group;
use crate::compute::spans::span::{Flaw, SpanKind};
use crate::ingest::slice::WaitKind;
use crate::present::naming;
use crate::present::render::page::{Block, Cell, TableOf};
use crate::present::views::commands::Commands;

/// For people. Programs get all.
pub const MAX_EXPLAINED: usize = 3;
const MAX_GROUPS: usize = 15;
const MAX_ROWS: usize = 5;
const MIN_ROW_SHARE: f64 = 0.02;
const MAX_IDS: usize = 10;
const FLAWS: [(Flaw, &str); 3] =
    [(Flaw::Nested, "nested"), (Flaw::Unfinished, "unfinished"), (Flaw::Lost, "lost")];

pub struct SpansView<'a> {
    pub analysis: &'a Analysis<'a>,
    pub pools: &'a Pools,
    pub finder: &'a SpanFinder<'a>,
    pub groups: &'a [Group],
    /// Of the first groups.
    pub excesses: &'a [Excess],
    pub commands: Commands<'a>,
}

pub fn no_match(finder: &SpanFinder) -> String {
    let names = Vec::from_iter(finder.groups.values().take(MAX_GROUPS).map(|it| &*it.name));
    match names[..] {
        [] => "the trace has no span; `analyze spans` says how to get them".into(),
        _ => format!(
            "no span matches the filters; the groups are {}",
            offtrace_format::printable(&names.join(", "))
        ),
    }
}

impl SpansView<'_> {
    pub fn page(&self, is_for_people: bool) -> Vec<Block> {
        let shown =
            if is_for_people { self.groups.len().min(MAX_GROUPS) } else { self.groups.len() };
        let mut page = vec![
            Block::Note(self.heading(shown)),
            self.table(&Vec::from_iter(self.groups[..shown].iter().enumerate())),
            Block::Facts(vec![("marked", "", self.finder.has_marks().into())]),
        ];
        let explained = self
            .groups
            .iter()
            .zip(self.excesses)
            .filter(|(it, _)| is_for_people && it.sum.count > 0);
        page.extend(explained.flat_map(|(group, excess)| self.explanation(group, excess)));
        page
    }

    pub fn warnings(&self) -> Vec<String> {
        let lost: u64 = self.groups.iter().map(|it| it.flawed[Flaw::Lost as usize]).sum();
        let has_lost_marks = lost > 0 || self.analysis.model.counts.count_of("lost_marks") > 0;
        let lost = has_lost_marks.then(|| {
            "spans in which records were lost are left out, so the percentiles may be too low; record with a larger --buffer-size".into()
        });
        let is_blind = self.analysis.model.counts.wakeups == 0 && !self.groups.is_empty();
        let blind =
            is_blind.then(|| "without wake-ups, no wait is followed to another thread".into());
        let has_untimed = self.groups.iter().any(|it| it.flawed[Flaw::Untimed as usize] > 0);
        let untimed = has_untimed.then(|| "connections that multiplex or stream, as with HTTP/2, take no turns, so their messages are `untimed`; mark those requests with `record --span`".into());
        lost.into_iter().chain(blind).chain(untimed).collect()
    }

    fn kind(&self, group: &Group) -> SpanKind {
        self.finder.groups[group.group].kind
    }

    fn heading(&self, shown: usize) -> String {
        let has_requests = self
            .groups
            .iter()
            .any(|it| matches!(self.kind(it), SpanKind::Served | SpanKind::Called));
        let kind = match (self.finder.has_marks(), self.groups.len()) {
            _ if has_requests => {
                "Requests that were served or called, by address, and the spans of other threads"
            }
            (true, 0) => return "No thread passed the probes of --span.".into(),
            (false, 0) => {
                return "No thread went from one idle wait to the next. Name the wait for work with --reason-rule idle=FUNCTION, or mark spans with `record --span`.".into();
            }
            (true, _) => "Spans from one probe of --span to the other",
            (false, _) => {
                "Spans from the wake-up of one idle wait to the next such wait, by thread"
            }
        };
        match self.groups.len() {
            all if all > shown => {
                format!("{kind}; the largest {shown} of {} groups:", grouped(all as u64))
            }
            _ => format!("{kind}:"),
        }
    }

    fn table<'r>(&self, rows: &'r [(usize, &'r Group)]) -> Block {
        let catalog = self.analysis.catalog;
        let known = |it: &Group, time: Nanos| (it.sum.count > 0).then_some(time);
        let mut table = TableOf::new("groups", rows)
            .column("name", "name", |(_, it)| &*self.finder.groups[it.group].name)
            .shown("kind", |(_, it)| self.kind(it).name())
            .column("count", "count", |(_, it)| it.sum.count)
            .column("p50_ns", "p50", |(_, it)| known(it, it.p50))
            .column("p99_ns", "p99", |(_, it)| known(it, it.p99))
            .column("max_ns", "max", |(_, it)| known(it, it.sum.max))
            .column("total_ns", "total", |(_, it)| it.sum.time);
        let with_flaw = |table: TableOf<'r, _>, &(flaw, name): &(Flaw, &'static str)| {
            let count = |(_, it): &(usize, &Group)| it.flawed[flaw as usize];
            table.column_if(rows.iter().any(|row| count(row) > 0), name, name, count)
        };
        table = FLAWS.iter().fold(table, with_flaw);
        let ids = |it: &Group| {
            it.slowest.iter().take(MAX_IDS).map(|it| it.id(catalog).to_string()).collect()
        };
        let excess = |&(position, _): &(usize, _)| {
            let rows = self.excesses.get(position).into_iter().flat_map(|it| &it.rows);
            Cell::Json(rows.map(|&row| self.json(row)).collect())
        };
        // New columns go last, because scripts may read CSV by position.
        table = table
            .data("slowest", |(_, it)| Cell::Json(ids(it)))
            .data("excess", excess)
            .data("kind", |(_, it)| self.kind(it).name())
            .column_if(
                rows.iter().any(|(_, it)| it.unanswered > 0),
                "unanswered",
                "unanswered",
                |(_, it)| it.unanswered,
            )
            .data("parts", |(_, it)| {
                parts::json(self.analysis, &self.finder.services.directory, &it.parts)
            })
            .data("inferred", |(_, it)| it.is_inferred);
        with_flaw(table, &(Flaw::Untimed, "untimed")).finish()
    }

    fn json(&self, (share, own): (Share, Option<WaitKind>)) -> Value {
        let (analysis, pool) = (self.analysis, self.pools.name(share.pool));
        json!({
            "stack": naming::stack_of_part(analysis, pool, share.part),
            "reason": naming::reason_of_part(analysis, share.part),
            "excess_ns": share.nanos.round() as u64,
            "comm": pool,
            "part": naming::part(share.part),
            "behind": own.map(|kind| naming::frames_of_wait(analysis, kind)),
        })
    }

    fn explanation(&self, group: &Group, excess: &Excess) -> Vec<Block> {
        let (analysis, name) = (self.analysis, &self.finder.groups[group.group]);
        let Excess { slow_count, slow, usual, .. } = *excess;
        let idle = name
            .idle
            .first()
            .map(|&kind| format!(", which is idle{}", naming::place(analysis, kind)));
        let slowest = match slow_count {
            1 => format!("the slowest span takes {slow}"),
            _ => format!("the slowest {} take {slow} on average", counted(slow_count, "span")),
        };
        let time = |row: &(Share, _)| Nanos(row.0.nanos.round() as u64);
        let is_large = |row: &&(Share, _)| share(time(row), slow - usual) >= MIN_ROW_SHARE;
        let rows = Vec::from_iter(excess.rows.iter().filter(is_large).take(MAX_ROWS).copied());
        let was = |&(share, own): &(Share, Option<WaitKind>)| {
            let own = own
                .map(|kind| format!("; the span waited for it{}", naming::place(analysis, kind)));
            naming::doing(analysis, share.part) + &own.unwrap_or_default()
        };
        let table = TableOf::new("", &rows)
            .shown("longer by", time)
            .shown("thread", |row| self.pools.name(row.0.pool))
            .shown("was", was);
        let text = format!(
            "In {}{}, {slowest}, and a usual one {usual}. The time of all goes to: {}.",
            name.name,
            idle.unwrap_or_default(),
            parts::text(analysis, &self.finder.services.directory, &group.parts, group.is_inferred)
        );
        let slowest = group.slowest.first().filter(|_| analysis.has_wakeups());
        let command =
            slowest.map(|span| Block::Line(self.commands.path_of_span(span.thread, span.time)));
        [Block::Note(text), table.finish()].into_iter().chain(command).collect()
    }
}
