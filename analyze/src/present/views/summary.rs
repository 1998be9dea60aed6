//! Plain `analyze`: one screen to act on.

use offtrace_format::Nanos;

use super::why::heads_table;
use crate::base::words::{counted, share};
use crate::compute::analysis::Analysis;
use crate::compute::summary::{Behind, Hotspot, Summary, TimeUse};
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::Wait;
use crate::present::phrases::{offset_text, subject, wakeup_note};
use crate::present::render::page::{Block, Cell, TableOf};
use crate::present::render::text::ARROW;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_HEADS: usize = 4;

pub fn page(
    analysis: &Analysis,
    vocabulary: &Vocabulary,
    summary: &Summary,
    warnings: &[String],
) -> Vec<Block> {
    let mut page = vec![Block::Note(subject(analysis.catalog))];
    page.extend(body(analysis, vocabulary, summary, warnings));
    let more = "More: analyze top | longest | why | flamegraph -o FILE.svg | report -o FILE.html";
    page.push(Block::Note(more.into()));
    page
}

pub fn body(
    analysis: &Analysis,
    vocabulary: &Vocabulary,
    summary: &Summary,
    warnings: &[String],
) -> Vec<Block> {
    let threads = counted(summary.thread_count, "thread");
    let mut page = vec![
        Block::Note(format!(
            "{threads}, {} of thread time. {}",
            summary.observed,
            wakeup_note(analysis)
        )),
        uses_table(analysis, summary),
    ];
    let ranked: Vec<(u32, &Hotspot)> = (1..).zip(&summary.hotspots).collect();
    if !ranked.is_empty() {
        page.push(Block::Note("Where they were blocked, idle waits aside:".into()));
        page.push(hotspots_table(analysis, vocabulary, &ranked));
    }
    for (rank, hotspot) in ranked {
        match &hotspot.behind {
            Behind::NotAsked => {}
            Behind::ParkedOrHung => page.push(Block::Note(format!(
                "#{rank} is a few long waits that fill its threads' lives: they are parked, or hung."
            ))),
            Behind::Heads(heads) => page.extend([
                Block::Note(format!("Behind #{rank}, inferred by following its wakers:")),
                heads_table(analysis, vocabulary, heads, Some(MAX_HEADS)),
            ]),
        }
    }
    for (name, wait) in
        [("Longest stall", summary.extremes.stall), ("Longest wait", summary.extremes.wait)]
    {
        page.extend(wait.map(|wait| Block::Note(format!("{name}: {}", describe(analysis, &wait)))));
    }
    page.extend(warnings.iter().map(|warning| Block::warning(warning)));
    page
}

fn uses_table(analysis: &Analysis, summary: &Summary) -> Block {
    let part = |&(_, time): &(TimeUse, Nanos)| share(time, summary.observed);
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
        .shown("", |row| Cell::Bar(part(row)))
        .finish()
}

fn hotspots_table(
    analysis: &Analysis,
    vocabulary: &Vocabulary,
    ranked: &[(u32, &Hotspot)],
) -> Block {
    let signature = |hotspot: &Hotspot| vocabulary.signature(hotspot.signature);
    let has_estimates = ranked.iter().any(|(_, of)| of.estimated > Nanos::ZERO);
    TableOf::new("hotspots", ranked)
        .shown("#", |&(rank, _)| rank)
        .column("time_ns", "time", |(_, of)| of.sum.time)
        .column_if(has_estimates, "estimated_ns", "estimated", |(_, of)| of.estimated)
        .column("waits", "waits", |(_, of)| of.sum.count)
        .column("reason", "reason", |(_, of)| analysis.classifier.name(signature(of).reason))
        .shown("threads", |(_, of)| {
            format!("{} × {}", of.thread_count, vocabulary.name(of.name).to_utf8())
        })
        .column("share_of_threads", "of their time", |(_, of)| Cell::Share(of.share_of_threads))
        .column("frames", "", |(_, of)| Cell::frames(&signature(of).frames))
        .finish()
}

fn describe(analysis: &Analysis, wait: &Wait) -> String {
    let thread = &analysis.catalog.threads[wait.thread];
    let start = offset_text(analysis.catalog.recording_of(wait.thread).since_start(wait.start));
    let frames = wait.stack.map(|stack| analysis.classifier.key_frames(stack));
    let place = frames.map(|frames| format!(" in {}", frames.join(ARROW))).unwrap_or_default();
    let bound = if wait.is_cut() { "at least " } else { "" };
    let caveat = if wait.kind().is_estimated { " (estimated stack)" } else { "" };
    let (comm, reason) =
        (thread.comm.to_utf8(), analysis.classifier.name(analysis.reason(wait.kind())));
    format!(
        "{bound}{} at {start}, {comm} (tid {}), {reason}{place}{caveat}",
        wait.length(),
        thread.tid
    )
}
