//! `path`: a critical path as a story, and summed by thread and stack.

use std::cmp::Reverse;

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::ThreadIx;
use crate::base::words::{counted, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::steps::Steps;
use crate::compute::path::step::{Part, Step};
use crate::compute::path::subject::{Scope, Subject};
use crate::compute::path::walk::Path;
use crate::present::naming;
use crate::present::phrases::{goes_on, offset_text};
use crate::present::render::page::{Block, Cell, TableOf};

const MAX_SUMS: usize = 8;

/// `steps` are the path's own for programs, and its story for people.
pub fn page(analysis: &Analysis, path: &Path, steps: &[Step], is_for_people: bool) -> Vec<Block> {
    let Subject { thread, time, .. } = path.subject;
    let (catalog, recording) = (analysis.catalog, analysis.catalog.recording_of(thread));
    let words = Words::new(analysis, path, is_for_people);
    let of = |step: &Step| &words.0[&(step.thread, step.part)];
    let offset = |time| {
        Cell::Shown(recording.since_start(time).0.into(), offset_text(recording.since_start(time)))
    };
    let steps = TableOf::new("steps", steps)
        .column("start_ns", "start", |step| offset(step.time.start))
        .column("duration_ns", "length", |step| step.time.length())
        .data("pid", |step| catalog.process_of(step.thread).pid.0)
        .column("tid", "tid", |step| catalog.threads[step.thread].tid.0)
        .data("comm", |step| &catalog.threads[step.thread].comm)
        .shown("thread", |step| of(step).name.as_str())
        .data("part", |step| naming::part(step.part))
        .data("reason", |step| of(step).reason)
        .data("stack", |step| Some(of(step).stack.as_str()).filter(|_| !is_for_people))
        .data("merged", |step| step.count)
        .data("host", |step| catalog.host_of(step.thread))
        .data("step", |step| of(step).name.as_str())
        .shown("was", |step| is_for_people.then(|| merged(step, &of(step).doing)));
    let facts = vec![
        ("from_ns", "", offset(time.start)),
        ("until_ns", "", offset(time.end)),
        ("tid", "", catalog.threads[thread].tid.0.into()),
    ];
    let (sums, sums_note) = sums(analysis, path, &words, is_for_people);
    let heading = Block::Note(heading(analysis, path.subject));
    vec![heading, steps.finish(), Block::Facts(facts), Block::Note(sums_note), sums]
}

pub fn heading(analysis: &Analysis, Subject { scope, thread, time }: Subject) -> String {
    let name = naming::thread(analysis, thread);
    let what = match scope {
        Scope::Command => format!("the command, {name}"),
        Scope::Thread => name,
        Scope::Wait => format!("a wait of {name}"),
        Scope::WorstStall => format!("the worst stall, of {name}"),
        Scope::Span => format!("a span of {name}"),
        Scope::Trigger => format!("the stall that fired the trigger, of {name}"),
    };
    let start = offset_text(analysis.catalog.recording_of(thread).since_start(time.start));
    let is_stall = matches!(scope, Scope::Wait | Scope::WorstStall | Scope::Trigger);
    let end = if is_stall && goes_on(analysis.catalog, thread, time) {
        ", and not over by the end"
    } else {
        ""
    };
    format!("The critical path of {what}: {} from {start}{end}.", time.length())
}

struct Description<'a> {
    /// That of the step which the thread is, or else its own.
    name: String,
    reason: Option<&'a str>,
    stack: String,
    doing: String,
}

/// Made once for each thing that a thread does.
struct Words<'a>(FxHashMap<(ThreadIx, Part), Description<'a>>);

impl<'a> Words<'a> {
    fn new(analysis: &'a Analysis, path: &Path, is_for_people: bool) -> Self {
        let (catalog, steps) = (analysis.catalog, Steps::new(analysis.catalog));
        let describe = |&(thread, part): &(ThreadIx, Part)| {
            let comm = analysis.catalog.threads[thread].comm.to_utf8();
            let (reason, stack) = (
                naming::reason_of_part(analysis, part),
                naming::stack_of_part(analysis, &comm, part),
            );
            let doing = if is_for_people { naming::doing(analysis, part) } else { String::new() };
            let is_leader = catalog.process_of(thread).leader == thread;
            let name = if is_leader { steps.name(catalog.threads[thread].process) } else { comm };
            let host = catalog
                .has_many_hosts()
                .then(|| format!(" on {}", catalog.host_of(thread).to_utf8()));
            let name = name + &host.filter(|_| is_for_people).unwrap_or_default();
            ((thread, part), Description { name, reason, stack, doing })
        };
        Self(path.sums.keys().map(describe).collect())
    }
}

fn merged(step: &Step, doing: &str) -> String {
    match share(step.own, step.time.length()) {
        0.95.. => doing.into(),
        part => {
            let whose = if step.is_of_one_thread { "its " } else { "" };
            let all = if step.is_of_one_thread { "" } else { " of several threads" };
            format!(
                "{doing}, for {:.0}% of {whose}{}{all}",
                part * 100.0,
                counted(step.count, "step")
            )
        }
    }
}

/// Those that read the same are one row.
fn sums(analysis: &Analysis, path: &Path, words: &Words, is_for_people: bool) -> (Block, String) {
    let mut rows = FxHashMap::<(ThreadIx, &str), (Part, Nanos, u64)>::default();
    let mut keys = Vec::from_iter(path.sums.keys());
    keys.sort_unstable();
    for key @ &(thread, part) in keys {
        let (of, sum) = (&words.0[key], path.sums[key]);
        let text = if is_for_people { &of.doing } else { &of.stack };
        let row = rows.entry((thread, text)).or_insert((part, Nanos::ZERO, 0));
        (row.1, row.2) = (row.1 + sum.time, row.2 + sum.count);
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable_by_key(|&(key, (_, time, _))| (Reverse(time), key));
    let (all, total) = (rows.len(), path.subject.time.length());
    if is_for_people {
        rows.truncate(
            rows.partition_point(|(_, of)| share(of.1, total) >= 0.001).clamp(1, MAX_SUMS),
        );
    }
    let thread = |at| &analysis.catalog.threads[at];
    let table = TableOf::new("sums", &rows)
        .column("share", "share", |(_, of)| Cell::Share(share(of.1, total)))
        .column("time_ns", "time", |(_, of)| of.1)
        .column("count", "steps", |(_, of)| of.2)
        .column("tid", "tid", |&((at, _), _)| thread(at).tid.0)
        .data("comm", |&((at, _), _)| &thread(at).comm)
        .column("step", "thread", |&((at, _), of)| words.0[&(at, of.0)].name.as_str())
        .data("part", |(_, of)| naming::part(of.0))
        .column("stack", "was", |&((_, text), _)| text);
    (table.finish(), format!("By thread and stack, the largest {} of {all}:", rows.len()))
}
