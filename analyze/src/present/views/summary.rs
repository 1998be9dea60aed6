//! Plain `analyze`: one screen to act on.

use offtrace_format::{Nanos, TriggerKind};
use serde_json::json;

use super::findings::Findings;
use super::{clocks, parts};
use crate::base::words::ARROW;
use crate::base::words::{counted, percent, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::common::steps::Steps;
use crate::compute::findings::hangs::quiet::{Quiet, WaitingThread};
use crate::compute::findings::trigger::Fired;
use crate::compute::path::jobs::Jobs;
use crate::compute::path::subject::Subject;
use crate::compute::requests::services::Services;
use crate::compute::requests::suffering::suffering;
use crate::compute::summary::{Hotspot, Summary, TimeUse};
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::Wait;
use crate::present::naming;
use crate::present::phrases::{offset_text, subject, wakeup_note};
use crate::present::render::page::{Block, Cell, TableOf};
use crate::present::views::commands::Commands;
use crate::stacks::classify::reasons::ReasonIx;

/// Findings take the room of the others.
const MAX_HOTSPOTS_BELOW_FINDINGS: usize = 3;
const MAX_SERVICES: usize = 3;
const MAX_TREE_LINES: usize = 10;
const MAX_TREE_DEPTH: usize = 8;

pub struct SummaryView<'a> {
    pub analysis: &'a Analysis<'a>,
    pub vocabulary: &'a Vocabulary<'a>,
    pub pools: &'a Pools,
    pub summary: &'a Summary,
    pub services: &'a Services,
    pub commands: Commands<'a>,
}

impl<'a> SummaryView<'a> {
    pub fn page(&self, warnings: &[String]) -> Vec<Block> {
        let more = "More: analyze path | spans | top | longest | why | report -o FILE.html";
        let mut page = vec![Block::Note(subject(self.analysis.catalog)), self.findings().table()];
        for part in [self.trigger(), self.findings().notes(), self.verdict(), self.overview()] {
            page.extend(part);
        }
        page.extend(self::warnings(warnings).chain([Block::Note(more.into())]));
        page
    }

    pub fn findings(&self) -> Findings<'a> {
        let Self { analysis, pools, summary, commands, .. } = *self;
        Findings { analysis, pools, findings: &summary.findings, commands }
    }

    /// What follows the findings, or stands in for them.
    pub fn verdict(&self) -> Vec<Block> {
        let (summary, limits, mut page) = (self.summary, self.limits(), Vec::new());
        let unexplained = self.unexplained_requests();
        let quiet = summary
            .quiet
            .as_ref()
            .filter(|_| summary.findings.is_empty() && unexplained.is_empty());
        page.extend(quiet.into_iter().flat_map(|quiet| self.quiet(quiet)));
        if summary.findings.is_empty() && unexplained.is_empty() && quiet.is_none() {
            let caveat = if limits.is_empty() { "" } else { " in what the trace shows" };
            page.push(Block::Note(format!("Nothing stands out{caveat}.")));
        }
        page.extend(unexplained.into_iter().map(Block::Note));
        page.extend(summary.jobs.iter().flat_map(|jobs| self.jobs(jobs)));
        page.extend(limits.into_iter().map(Block::Note));
        page
    }

    fn quiet(&self, quiet: &Quiet) -> Vec<Block> {
        let (catalog, &Quiet { length, on_cpu, .. }) = (self.analysis.catalog, quiet);
        let when = if quiet.is_whole_recording {
            format!("in the {length} that were recorded")
        } else {
            format!("in the last {length}")
        };
        let note = match on_cpu < Nanos::from_millis(1) {
            true => format!("Nothing ran {when}. Who waits for whom:"),
            false => {
                format!("Almost nothing ran {when}: {on_cpu} of CPU time. Who waits for whom:")
            }
        };
        let tid = |actor| catalog.tid_of(actor).map(|tid| tid.0);
        let table = TableOf::new("waiting", &quiet.tree)
            .data("depth", |row| row.depth as u64)
            .data("tid", |row| tid(row.actor))
            .data("comm", |row| naming::comm(self.analysis, row.actor))
            .data("relation", |row| row.relation)
            .data("parties", |row| {
                Cell::Json(row.parties.iter().filter_map(|&party| tid(party)).collect())
            })
            .data("text", |row| format!("{} {}", row.name, row.doing));
        let line = |row: &WaitingThread| {
            Block::Branch(row.depth.min(MAX_TREE_DEPTH), format!("{} {}", row.name, row.doing))
        };
        let more = quiet.tree.len().saturating_sub(MAX_TREE_LINES);
        let more = (more > 0).then(|| {
            Block::Line(format!("and {}: see --format json", counted(more, "more thread")))
        });
        let lines = quiet.tree.iter().take(MAX_TREE_LINES).map(line);
        [Block::Note(note)].into_iter().chain(lines).chain(more).chain([table.finish()]).collect()
    }

    /// Where the time went.
    pub fn overview(&self) -> Vec<Block> {
        let Self { analysis, summary, .. } = *self;
        let (threads, observed) = (counted(summary.thread_count, "thread"), summary.parts.total());
        let mut page = self.requests();
        page.extend(clocks::blocks(
            analysis.catalog,
            &self.services.joins.clocks(analysis.catalog),
        ));
        page.extend([
            Block::Facts(vec![
                ("threads", "", (summary.thread_count as u64).into()),
                ("observed_ns", "", observed.into()),
                (
                    "labels",
                    "",
                    Cell::Json(
                        analysis.catalog.recordings.values().flat_map(|it| it.labels()).collect(),
                    ),
                ),
                (
                    "notes",
                    "",
                    Cell::Json([self.unexplained_requests(), self.limits()].concat().into()),
                ),
            ]),
            Block::Note(format!(
                "{threads}, seen for {observed} in all. {}",
                wakeup_note(analysis)
            )),
            uses_table(analysis, summary),
        ]);
        if !summary.hotspots.is_empty() {
            page.push(Block::Note("Where they were blocked, idle waits aside:".into()));
        }
        page.push(self.hotspots_table());
        let longest_wait = summary.extremes.wait.filter(|_| summary.findings.is_empty());
        // A finding's stall can be a wait that a program chooses, or many retries.
        let worst = summary.findings.iter().map(|it| it.longest.time.length()).max();
        let stall = summary.extremes.stall.filter(|it| Some(it.length()) >= worst);
        for (name, wait) in [("Longest stall", stall), ("Longest wait", longest_wait)] {
            page.extend(
                wait.map(|wait| Block::Note(format!("{name}: {}", describe(analysis, &wait)))),
            );
        }
        page
    }

    fn requests(&self) -> Vec<Block> {
        let (analysis, Services { directory, sums, .. }) = (self.analysis, self.services);
        let served = self.services.served();
        let table = TableOf::new("requests", &served)
            .data("name", |&at| directory.name(at))
            .data("kind", |_| "served")
            .data("count", |&at| sums[at].sum.count)
            .data("p50_ns", |&at| sums[at].p50)
            .data("p99_ns", |&at| sums[at].p99)
            .data("max_ns", |&at| sums[at].sum.max)
            .data("total_ns", |&at| sums[at].sum.time)
            .data("unanswered", |&at| sums[at].unanswered)
            .data("parts", |&at| parts::json(analysis, directory, &sums[at].parts))
            .data("inferred", |&at| sums[at].is_inferred);
        let mut page = vec![table.finish()];
        for &service in served.iter().take(MAX_SERVICES) {
            let sums = &sums[service];
            let (count, name) = (counted(sums.sum.count, "request"), directory.name(service));
            let (median, p99) = (sums.p50, sums.p99);
            page.push(Block::Note(format!(
                "{name} served {count}: median {median}, p99 {p99}. Their time:"
            )));
            page.push(Block::Branch(
                0,
                parts::text(analysis, directory, &sums.parts, sums.is_inferred),
            ));
        }
        let more = served.len().saturating_sub(MAX_SERVICES);
        page.extend((more > 0).then(|| {
            Block::Note(format!("{}: see `analyze spans`.", counted(more, "more service")))
        }));
        page
    }

    pub fn trigger(&self) -> Vec<Block> {
        let Some(Fired { trigger, subject, goes_on }) = self.summary.fired else {
            return Vec::new();
        };
        let (catalog, Subject { thread, time, .. }) = (self.analysis.catalog, subject);
        let (start, kind) =
            (catalog.recording_of(thread).since_start(time.start), trigger.kind.name());
        let what = match trigger.kind {
            TriggerKind::CPU => "waited for a CPU for",
            TriggerKind::SPAN => "was in a span for",
            _ => "waited for",
        };
        let text = format!(
            "The trigger {kind}={} fired: {} {what} {}{} from {}. The first finding is about that.",
            trigger.limit,
            naming::thread(self.analysis, thread),
            if goes_on { "at least " } else { "" },
            time.length(),
            offset_text(start),
        );
        let facts = json!({
            "kind": kind,
            "limit_ns": trigger.limit.0,
            "tid": catalog.threads[thread].tid.0,
            "comm": catalog.threads[thread].comm.to_utf8(),
            "start_ns": start.0,
            "duration_ns": time.length().0,
            "ended": !goes_on,
        });
        vec![Block::Facts(vec![("trigger", "", Cell::Json(facts))]), Block::Note(text)]
    }

    /// Slow requests are never passed over in silence, also where the trace shows no cause.
    fn unexplained_requests(&self) -> Vec<String> {
        let Services { directory, sums, .. } = self.services;
        let describe = |service| {
            let (slow, _) = suffering(&sums[service]).filter(|&(_, is_slow)| is_slow)?;
            Some(format!(
                "No cause is found for {} to {} that took {} in the median: {}. They may be long polls, or wait inside a runtime.",
                counted(slow.count, "request"),
                directory.name(service),
                slow.median,
                parts::text(self.analysis, directory, &slow.parts, sums[service].is_inferred),
            ))
        };
        let served =
            self.services.served().into_iter().filter(|_| {
                self.summary.findings.is_empty() && !self.analysis.filter.selects_waits()
            });
        served.filter_map(describe).take(MAX_SERVICES).collect()
    }

    /// What could hide a finding.
    fn limits(&self) -> Vec<String> {
        let (summary, analysis) = (self.summary, self.analysis);
        let hidden = |tasks| match analysis.model.counts.task_samples {
            0 => format!("The kernel does not see {tasks} wait, so their waits are missing here."),
            _ => {
                format!("The tables here are of threads. `analyze tasks` shows where {tasks} wait.")
            }
        };
        let mut limits = Vec::from_iter(summary.hidden_tasks.iter().map(hidden));
        let lost = share(summary.parts.unknown, summary.parts.total());
        limits.extend((lost >= 0.01).then(|| {
            format!("{} of the time was lost, and a stall in it is not seen.", percent(lost))
        }));
        if analysis.sleeps().woken == 0 && analysis.sleeps().ended > 0 {
            limits.push("Without wake-ups, no wait can be followed to its cause.".into());
        }
        limits
    }

    fn jobs(&self, jobs: &Jobs) -> [Block; 3] {
        let catalog = self.analysis.catalog;
        let name = |process| catalog.process_name(&catalog.processes[process]);
        let steps = Steps::new(catalog);
        let chain =
            jobs.chain.iter().map(|&(process, time)| format!("{} ({time})", steps.name(process)));
        let rest = match (Vec::from_iter(chain).join(ARROW), share(jobs.rest, jobs.wall)) {
            (chain, _) if chain.is_empty() => "many small jobs".into(),
            (chain, ..0.05) => chain,
            (chain, _) => format!("{chain}, and {} in smaller ones", jobs.rest),
        };
        let table = TableOf::new("critical_path", &jobs.chain)
            .data("pid", |&(process, _)| catalog.processes[process].pid.0)
            .data("comm", |&(process, _)| name(process))
            .data("step", |&(process, _)| steps.name(process))
            .data("time_ns", |&(_, time)| time);
        [
            Block::Note(format!(
                "The critical path that set the wall time of {}: {rest}.",
                jobs.wall
            )),
            Block::Line(self.commands.line("path", &[&self.commands.scope()])),
            table.finish(),
        ]
    }

    fn hotspots_table(&self) -> Block {
        let Self { analysis, vocabulary, pools, summary, .. } = *self;
        let limit =
            if summary.findings.is_empty() { usize::MAX } else { MAX_HOTSPOTS_BELOW_FINDINGS };
        let hotspots = Vec::from_iter(summary.leading_hotspots(limit));
        let signature = |hotspot: &Hotspot| vocabulary.signature(hotspot.signature);
        let has_estimates = hotspots.iter().any(|of| of.estimated > Nanos::ZERO);
        TableOf::new("hotspots", &hotspots)
            .column("time_ns", "time", |of| of.sum.time)
            .column_if(has_estimates, "estimated_ns", "estimated", |of| of.estimated)
            .column("waits", "waits", |of| of.sum.count)
            .column("reason", "reason", |of| analysis.classifier.name(signature(of).reason))
            .shown("threads", |of| format!("{} × {}", of.thread_count, pools.name(of.pool)))
            .data("comm", |of| pools.name(of.pool))
            .data("threads", |of| of.thread_count as u64)
            .column("share_of_threads", "of their time", |of| Cell::Share(of.share_of_threads))
            .column("frames", "", |of| Cell::frames(&signature(of).frames))
            .finish()
    }
}

pub fn warnings(warnings: &[String]) -> impl Iterator<Item = Block> {
    warnings.iter().map(|warning| Block::warning(warning))
}

/// What the threads did, where the name alone leaves that open.
fn meaning(of: TimeUse) -> &'static str {
    use ReasonIx as R;
    match of {
        TimeUse::Waiting(R::LOCK) => "for a lock that another held",
        TimeUse::Waiting(R::CONDITION) => "for another thread's signal",
        TimeUse::Waiting(R::DISK) => "for a disk or a file system",
        TimeUse::Waiting(R::NETWORK) => "on a socket",
        TimeUse::Waiting(R::PIPE) => "on a pipe",
        TimeUse::Waiting(R::POLL) => "for any of several sockets or files",
        TimeUse::Waiting(R::SLEEP) => "for a timer",
        TimeUse::Waiting(R::CHILD) => "for a child process",
        TimeUse::Waiting(R::PAGE_FAULT) => "for a page to be read in",
        TimeUse::Waiting(R::MEMORY) => "for memory to be freed",
        TimeUse::Waiting(R::STOPPED) => "to be continued or thawed",
        TimeUse::Waiting(R::CPU) => "for a CPU, ready to run",
        TimeUse::Waiting(R::IDLE) => "for work, which is no problem",
        TimeUse::Waiting(R::OTHER) => "for something that is not classified",
        TimeUse::Waiting(R::THROTTLED) => "for the cgroup's CPU quota",
        TimeUse::Waiting(R::GIL) => "for the global interpreter lock",
        TimeUse::Waiting(R::GC) => "for a garbage collection",
        TimeUse::Waiting(_) => "as --reason-rule says",
        TimeUse::Unknown => "not known: records were lost",
        TimeUse::FilteredOut | TimeUse::Running => "",
    }
}

fn uses_table(analysis: &Analysis, summary: &Summary) -> Block {
    let part = |&(_, time): &(TimeUse, Nanos)| share(time, summary.parts.total());
    TableOf::new("reasons", &summary.uses)
        .column("share", "share", |row| Cell::Share(part(row)))
        .column("time_ns", "time", |&(_, time)| time)
        .column("reason", "reason", |&(of, _)| match of {
            TimeUse::Waiting(ReasonIx::CPU) => "cpu (waiting for one)",
            TimeUse::Waiting(reason) => analysis.classifier.name(reason),
            TimeUse::FilteredOut => "(filtered out)",
            TimeUse::Running => "(running)",
            TimeUse::Unknown => "(unknown)",
        })
        .shown("waiting", |&(of, _)| meaning(of))
        .shown("", |row| Cell::Bar(part(row)))
        .finish()
}

fn describe(analysis: &Analysis, wait: &Wait) -> String {
    let start = offset_text(analysis.catalog.recording_of(wait.thread).since_start(wait.start));
    let (thread, place) =
        (naming::thread(analysis, wait.thread), naming::place(analysis, wait.kind()));
    let bound = if wait.is_cut() { "at least " } else { "" };
    let reason = analysis.classifier.name(analysis.reason(wait.kind()));
    // A finding counts only the part that it is about.
    let delay = match wait.runnable().length() {
        delay if wait.blocked().is_empty() || share(delay, wait.length()) < 0.001 => String::new(),
        delay => format!("; the last {delay} of it for a CPU"),
    };
    format!("{bound}{} at {start}, {thread}, {reason}{place}{delay}", wait.length())
}
