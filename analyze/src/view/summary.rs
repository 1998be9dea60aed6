//! Plain `analyze`: one screen to act on.

use std::cmp::Reverse;

use indexmap::IndexMap;
use offtrace_format::{Nanos, Text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::offset_text;
use super::warnings::Quality;
use super::{Outcome, why};
use crate::aggregate::why::{Shape, Step, Why};
use crate::aggregate::{Grouping, Longest, Profile};
use crate::analysis::{Analysis, Collector, Needs};
use crate::classify::ReasonIx;
use crate::estimate::{Activity, Sum};
use crate::index::ThreadIx;
use crate::render::{Block, Cell, TableOf, counted, share};
use crate::timeline::{Cause, Wait};
use crate::{Error, Query};

const MAX_STACKS: usize = 5;
const MAX_BUSY_STACKS: usize = 3;
const MAX_HEADS: usize = 4;
/// Smaller reasons and stacks are not worth a line.
const MIN_SHARE: f64 = 0.001;

pub struct Summary {
    pub profile: Profile,
    pub why: Why,
    longest: Longest,
    longest_stall: Longest,
}

/// The blocked waits of threads of one name that look alike.
struct Site<'a> {
    comm: &'a Text,
    shape: Shape,
    sum: Sum,
    threads: FxHashSet<ThreadIx>,
}

pub fn run(query: &Query) -> Result<(Vec<Block>, Outcome), Error> {
    let mut summary = Summary::new();
    let analysis = Analysis::run(query, &mut summary.collectors())?;
    analysis.require_threads()?;
    analysis.require_match(
        summary.profile.waits().next().is_some() || !analysis.sieve.has_wait_filters(),
    )?;
    let outcome = analysis.outcome(&Quality::of(&analysis, &summary.profile));
    let mut page = summary.page(&analysis, &outcome);
    page.push(Block::Note(
        "More: analyze top | longest | why | flamegraph -o FILE.svg | report -o FILE.html".into(),
    ));
    Ok((page, outcome))
}

impl Summary {
    pub fn new() -> Self {
        Self {
            profile: Profile::new(Grouping::Thread, Needs::default()),
            why: Why::default(),
            longest: Longest::new(1, Some(|reason| reason != ReasonIx::IDLE)),
            longest_stall: Longest::new(1, Some(is_stall)),
        }
    }

    pub fn collectors(&mut self) -> [&mut dyn Collector; 4] {
        [&mut self.profile, &mut self.why, &mut self.longest, &mut self.longest_stall]
    }

    pub fn page(&mut self, analysis: &Analysis, outcome: &Outcome) -> Vec<Block> {
        let observed = analysis.census.totals().total();
        let threads = counted(analysis.census.selected().count(), "thread");
        let mut page = vec![
            Block::Note(analysis.subject()),
            Block::Note(format!(
                "{threads}, {observed} of thread time. {}",
                analysis.wakeup_note()
            )),
            self.reasons(analysis, observed),
        ];
        let sites = self.sites(analysis, observed);
        if !sites.is_empty() {
            page.push(Block::Note("Where they were blocked, idle waits aside:".into()));
            page.push(sites_table(analysis, &sites));
            page.extend(self.behind(analysis, &sites));
        }
        let stall = self.longest_stall.waits().first().copied();
        let longest = self.longest.waits().first().copied().filter(|&wait| Some(wait) != stall);
        let longest = [("Longest stall", stall), ("Longest wait", longest)];
        page.extend(longest.iter().filter_map(|(name, wait)| {
            Some(Block::Note(format!("{name}: {}", describe(analysis, &(*wait)?))))
        }));
        page.extend(outcome.warnings.iter().map(|warning| Block::warning(warning)));
        page
    }

    fn reasons(&self, analysis: &Analysis, observed: Nanos) -> Block {
        let mut times = vec![Nanos::ZERO; analysis.classifier.names().len()];
        for entry in self.profile.waits() {
            times[analysis.reason(entry.kind.stack, entry.kind.state).0] += entry.sums.blocked.time;
            times[ReasonIx::CPU.0] += entry.sums.runnable.time;
        }
        let idle = std::mem::take(&mut times[ReasonIx::IDLE.0]);
        let mut rows: Vec<(&str, Nanos)> =
            analysis.classifier.names().iter().map(|name| &**name).zip(times).collect();
        rows.sort_by_key(|&(_, time)| Reverse(time));
        let totals = analysis.census.totals();
        let waited = rows.iter().map(|&(_, time)| time).sum::<Nanos>() + idle;
        rows.extend([
            ("idle", idle),
            ("(filtered out)", totals.off_cpu() - waited),
            ("(running)", totals.on_cpu),
        ]);
        rows.retain(|&(_, time)| share(time, observed) >= MIN_SHARE);
        rows.extend(
            [("(unknown)", totals.unknown)].into_iter().filter(|&(_, time)| time > Nanos::ZERO),
        );
        TableOf::new("reasons", &rows)
            .column("share", "share", |&(_, time)| Cell::Share(share(time, observed)))
            .column("time_ns", "time", |&(_, time)| time)
            .column(
                "reason",
                "reason",
                |&(name, _)| if name == "cpu" { "cpu (waiting for one)" } else { name },
            )
            .shown("", |&(_, time)| Cell::Bar(share(time, observed)))
            .finish()
    }

    fn sites<'a>(&self, analysis: &'a Analysis, observed: Nanos) -> Vec<Site<'a>> {
        let mut shapes = FxHashMap::default();
        let mut sites = IndexMap::<(&Text, Shape), (Sum, FxHashSet<ThreadIx>)>::new();
        for entry in self
            .profile
            .waits()
            .filter(|entry| entry.kind.activity == Activity::Waiting(Cause::Slept))
        {
            let (stack, state) = (entry.kind.stack, entry.kind.state);
            let shape =
                shapes.entry((stack, state)).or_insert_with(|| Shape::new(analysis, stack, state));
            if shape.reason != ReasonIx::IDLE {
                let site = sites
                    .entry((&analysis.census.threads[entry.thread].comm, shape.clone()))
                    .or_default();
                site.0 += entry.sums.blocked;
                site.1.insert(entry.thread);
            }
        }
        let site = |((comm, shape), (sum, threads))| Site { comm, shape, sum, threads };
        let mut sites: Vec<Site> = sites.into_iter().map(site).collect();
        sites.sort_by_key(|site| Reverse(site.sum.time));
        sites.retain(|site| site.sum.time > Nanos::ZERO);
        // Threads that are parked must not push out the places where the work waits.
        let is_notable = |site: &Site| share(site.sum.time, observed) >= MIN_SHARE;
        let busy = (0..sites.len()).filter(|&rank| sites[rank].is_recurrent());
        let mut chosen: Vec<usize> = busy
            .enumerate()
            .filter(|&(nth, rank)| nth == 0 || is_notable(&sites[rank]))
            .map(|(_, rank)| rank)
            .take(MAX_BUSY_STACKS)
            .collect();
        let others: Vec<usize> = (0..sites.len())
            .filter(|rank| !chosen.contains(rank) && is_notable(&sites[*rank]))
            .take(MAX_STACKS - chosen.len())
            .collect();
        chosen.extend(others);
        sites
            .into_iter()
            .enumerate()
            .filter(|(rank, _)| chosen.contains(rank))
            .map(|(_, site)| site)
            .collect()
    }

    /// The heads behind the largest site, and behind the largest that is not one long wait.
    fn behind(&self, analysis: &Analysis, sites: &[Site]) -> Vec<Block> {
        let mut page = Vec::new();
        let chains = if analysis.tally.wakeups > 0 { why::chains(&self.why) } else { Vec::new() };
        let busy = sites.iter().position(Site::is_recurrent);
        for (rank, site) in
            sites.iter().enumerate().filter(|&(rank, _)| rank == 0 || Some(rank) == busy)
        {
            // What ends such a wait is the shutdown, which explains nothing.
            if busy.is_some()
                && !site.is_recurrent()
                && !is_stall(site.shape.reason)
                && site.share_of_threads(analysis) > 0.9
            {
                let note =
                    "is a few long waits that fill its threads' lives: they are parked, or hung.";
                page.push(Block::Note(format!("#{} {note}", rank + 1)));
                continue;
            }
            let is_own = |(steps, _): &&why::Chain| match steps.first() {
                Some(&Step::Blocked(name, shape)) => {
                    self.why.tree.name(name) == site.comm
                        && *self.why.tree.shape(shape) == site.shape
                }
                _ => false,
            };
            let own: Vec<why::Chain> = chains.iter().filter(is_own).cloned().collect();
            if !own.is_empty() {
                let covered = match site.sum.estimated {
                    Nanos::ZERO => String::new(),
                    _ => format!(" for {} of its time", why::explained_share(&own, site.sum.time)),
                };
                page.push(Block::Note(format!(
                    "Behind #{}, inferred by following its wakers{covered}:",
                    rank + 1
                )));
                page.push(why::heads_table(analysis, &self.why, &own, MAX_HEADS));
            }
        }
        page
    }
}

impl Site<'_> {
    /// Its threads come back to it, and are not just parked there.
    fn is_recurrent(&self) -> bool {
        self.sum.count > 4 * self.threads.len() as u64
    }

    fn share_of_threads(&self, analysis: &Analysis) -> f64 {
        share(
            self.sum.time,
            self.threads.iter().map(|&at| analysis.census.threads[at].observed.length()).sum(),
        )
    }
}

/// A program does not choose to wait for these.
fn is_stall(reason: ReasonIx) -> bool {
    use ReasonIx as R;
    matches!(reason, R::LOCK | R::DISK | R::PAGE_FAULT | R::MEMORY | R::STOPPED | R::CPU)
}

fn sites_table(analysis: &Analysis, sites: &[Site]) -> Block {
    let ranked: Vec<(u32, &Site)> = (1..).zip(sites).collect();
    TableOf::new("sites", &ranked)
        .shown("#", |&(rank, _)| rank)
        .column("time_ns", "time", |(_, site)| site.sum.time)
        .column("waits", "waits", |(_, site)| site.sum.count)
        .column("reason", "reason", |(_, site)| analysis.classifier.name(site.shape.reason))
        .shown("threads", |(_, site)| format!("{} × {}", site.threads.len(), site.comm.to_utf8()))
        .column("share_of_threads", "of their time", |(_, site)| {
            Cell::Share(site.share_of_threads(analysis))
        })
        .column("frames", "", |(_, site)| {
            Cell::Frames(site.shape.frames.iter().map(ToString::to_string).collect())
        })
        .finish()
}

fn describe(analysis: &Analysis, wait: &Wait) -> String {
    let thread = &analysis.census.threads[wait.thread];
    let start = offset_text(analysis.census.recording_of(wait.thread).since_start(wait.start));
    let frames =
        wait.stack().map(|stack| analysis.classifier.telling_frames(&analysis.stacks, stack));
    let place = frames.map(|frames| format!(" in {}", frames.join(" → "))).unwrap_or_default();
    let bound = if wait.is_cut_at_start || wait.is_cut_at_end { "at least " } else { "" };
    let reason = analysis.classifier.name(analysis.reason_of(wait));
    format!(
        "{bound}{} at {start}, {} (tid {}), {reason}{place}",
        wait.length(),
        thread.comm.to_utf8(),
        thread.tid
    )
}
