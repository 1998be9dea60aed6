//! `top`: time summed by one key.

use std::cmp::Reverse;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::lines::RUN_QUEUE;
use super::warnings::Quality;
use super::{Outcome, Weight};
use crate::aggregate::{Entry, Grouping, Profile};
use crate::analysis::{Analysis, Needs};
use crate::classify::ReasonIx;
use crate::estimate::{Activity, Sum, Sums};
use crate::index::{ProcessIx, RecordingIx, ThreadIx};
use crate::render::{Block, Cell, TableOf, grouped, percent};
use crate::timeline::{Cause, Object};
use crate::{Error, Query};

/// What `top` sums time by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum By {
    /// The thread's name and its whole stack
    #[default]
    Stack,
    /// Each function, with the time of those that it calls
    Function,
    /// Each thread
    Thread,
    /// Each process
    Process,
    /// The reason: lock, disk, network and so on
    Reason,
    /// The futex, file, pipe or socket that was waited on
    Object,
    /// The thread or interrupt that ended the wait
    Waker,
    /// The thread that took the CPU away
    Preemptor,
    /// Each host
    Host,
}

/// What tells one row from another. A view fills in the fields that it sums by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    pub frames: Vec<Rc<str>>,
    reason: Option<ReasonIx>,
    thread: Option<ThreadIx>,
    process: Option<ProcessIx>,
    /// The tid of a waker or preemptor.
    party: Option<(RecordingIx, u32)>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub key: Key,
    pub sums: Sums,
    /// The time with this function as the leaf.
    own: Nanos,
}

impl By {
    pub(crate) fn profile(self) -> Profile {
        let grouping = match self {
            Self::Thread => Grouping::Thread,
            Self::Process | Self::Object => Grouping::Process,
            _ => Grouping::Recording,
        };
        let (wakers, objects, preemptors) =
            (self == Self::Waker, self == Self::Object, self == Self::Preemptor);
        Profile::new(grouping, Needs { wakers, objects, preemptors, ..Needs::default() })
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Stack => "stack",
            Self::Function => "function",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Reason => "reason",
            Self::Object => "object",
            Self::Waker => "waker",
            Self::Preemptor => "preemptor",
            Self::Host => "host",
        }
    }
}

pub fn run(
    query: &Query,
    by: By,
    weight: Weight,
    limit: usize,
) -> Result<(Vec<Block>, Outcome), Error> {
    let is_about_waits = matches!(by, By::Object | By::Waker | By::Preemptor);
    if is_about_waits && matches!(weight, Weight::OnCpu | Weight::Wall) {
        return Err(Error::Usage(format!("running time has no {}; leave out --weight", by.noun())));
    }
    let mut profile = by.profile();
    let analysis = Analysis::run(query, &mut [&mut profile])?;
    analysis.require_match(profile.entries().any(|entry| weight.takes(entry.kind.activity)))?;
    if by == By::Waker {
        analysis.require_wakeups()?;
    }
    let mut outcome = analysis.outcome(&Quality::of(&analysis, &profile));
    outcome
        .warnings
        .extend(analysis.weight_warning(weight).filter(|_| matches!(by, By::Stack | By::Function)));
    Ok((page(&analysis, &profile, by, weight, limit), outcome))
}

pub fn page(
    analysis: &Analysis,
    profile: &Profile,
    by: By,
    weight: Weight,
    limit: usize,
) -> Vec<Block> {
    let (mut rows, total) = rows(analysis, profile, by, weight);
    let size = |sum: Sum| weight.of(sum);
    let part = |row: &Row| size(row.sums.whole) as f64 / size(total).max(1) as f64;
    rows.sort_unstable_by(|a, b| {
        (Reverse(size(a.sums.whole)), &a.key).cmp(&(Reverse(size(b.sums.whole)), &b.key))
    });
    let row_count = rows.len();
    rows.truncate(limit);

    let lost = profile.entries().map(|of| (of.kind.activity, of.sums.whole.time));
    let lost = lost.filter(|&(of, _)| of == Activity::Lost && weight == Weight::OffCpu);
    let lost: Nanos = lost.map(|(_, time)| time).sum();
    let known = total.time - lost;
    let mut whole = match (weight, by) {
        (Weight::Count, _) => format!("{} waits", grouped(total.count)),
        (_, By::Object | By::Waker) => format!("{known} of blocked time"),
        (_, By::Preemptor) => format!("{known} of preempted time"),
        _ => format!("{known} of {}", weight.noun()),
    };
    if lost > Nanos::ZERO {
        whole += &format!(" and {lost} that was lost");
    }
    let shown = format!("Top {} of {} by {}", rows.len(), grouped(row_count as u64), by.noun());
    let mut note = match by {
        By::Function => {
            format!("{shown}, out of {whole}; a function's total includes those it calls.")
        }
        _ => {
            let shown_size = rows.iter().map(|row| size(row.sums.whole) as f64).sum::<f64>();
            format!(
                "{shown}: {} of {whole}.",
                percent((shown_size / size(total).max(1) as f64).min(1.0))
            )
        }
    };
    if weight != Weight::OnCpu {
        note = format!("{note} {}", analysis.wakeup_note());
    }

    let has_waits = weight != Weight::OnCpu;
    let unless_zero = |time: Nanos| Some(time).filter(|&time| time > Nanos::ZERO);
    let table = TableOf::new("top", &rows)
        .column("share", "share", |row| Cell::Share(part(row)))
        .column("total_ns", "total", |row| row.sums.whole.time);
    let table =
        if by == By::Function { table.column("self_ns", "self", |row| row.own) } else { table };
    let table = table
        .column_if(has_waits, "count", "waits", |row| row.sums.whole.count)
        .column_if(has_waits, "mean_ns", "mean", |row| row.sums.mean_wait())
        .column_if(has_waits, "max_ns", "max", |row| unless_zero(row.sums.whole.max))
        .data("blocked_ns", |row| row.sums.blocked.time)
        .column_if(
            has_waits && !matches!(by, By::Reason | By::Object | By::Waker | By::Preemptor),
            "runnable_ns",
            "runnable",
            |row| row.sums.runnable.time,
        )
        .column_if(total.estimated > Nanos::ZERO, "estimated_ns", "estimated", |row| {
            row.sums.whole.estimated
        });
    vec![Block::Note(note), key_columns(table, analysis, by).finish()]
}

fn key_columns<'a>(table: TableOf<'a, Row>, analysis: &'a Analysis, by: By) -> TableOf<'a, Row> {
    let census = &analysis.census;
    let name = |row: &'a Row| row.key.name.as_str();
    let process = |row: &Row| Some(&census.processes[row.key.process?]);
    let host = |row: &Row| {
        let recording =
            process(row).map(|process| process.recording).or(row.key.party.map(|of| of.0));
        Some(&census.recordings[recording?].header.host)
    };
    let has_ids = matches!(by, By::Thread | By::Process | By::Object | By::Waker | By::Preemptor);
    let table = if has_ids {
        table.column_if(analysis.has_many_hosts(), "host", "host", host)
    } else {
        table
    };
    let pid = |row: &Row| Some(process(row)?.pid.0);
    match by {
        By::Stack => table
            .column("reason", "reason", |row| {
                row.key.reason.map(|reason| analysis.classifier.name(reason))
            })
            .column("comm", "thread", name)
            .column("stack", "", |row| {
                Cell::Frames(row.key.frames.iter().map(ToString::to_string).collect())
            }),
        By::Thread => table
            .column("pid", "pid", pid)
            .column("tid", "tid", |row| Some(census.threads[row.key.thread?].tid.0))
            .column("comm", "thread", name),
        By::Process => table.column("pid", "pid", pid).column("comm", "process", name).column(
            "title",
            "command line",
            |row| process(row)?.title.as_deref(),
        ),
        By::Object => table.column("pid", "pid", pid).column("object", "object", name),
        By::Waker | By::Preemptor => table
            .column("tid", "tid", |row| Some(row.key.party?.1))
            .column(by.noun(), by.noun(), name),
        By::Function | By::Reason | By::Host => table.column(by.noun(), by.noun(), name),
    }
}

/// In no order, and the total that their shares are of.
pub fn rows(analysis: &Analysis, profile: &Profile, by: By, weight: Weight) -> (Vec<Row>, Sum) {
    let mut rows = IndexMap::<Key, (Sums, Nanos), FxBuildHasher>::default();
    let mut total = Sum::default();
    for mut entry in profile.entries().filter(|entry| weight.takes(entry.kind.activity)) {
        if entry.kind.activity == Activity::Running {
            // Its count is of samples, which are not waits.
            entry.sums.whole.count = 0;
        }
        total += split(analysis, &entry, by, &mut |key, sums, own| {
            if sums.whole.time > Nanos::ZERO {
                let row = rows.entry(key).or_default();
                row.0 += sums;
                row.1 += own;
            }
        });
    }
    (rows.into_iter().map(|(key, (sums, own))| Row { key, sums, own }).collect(), total)
}

/// Books an entry under its keys, and returns what it adds to the total.
fn split(
    analysis: &Analysis,
    entry: &Entry,
    by: By,
    book: &mut dyn FnMut(Key, Sums, Nanos),
) -> Sum {
    let Entry { thread, kind, sums } = *entry;
    let census = &analysis.census;
    let named = |name: &str| Key { name: name.to_owned(), ..Key::default() };
    let blocked = Sums { whole: sums.blocked, blocked: sums.blocked, ..Sums::default() };
    let runnable = Sums { whole: sums.runnable, runnable: sums.runnable, ..Sums::default() };
    let reason = || match kind.activity {
        Activity::Waiting(Cause::Slept)
            if sums.blocked.time > Nanos::ZERO || sums.runnable.time == Nanos::ZERO =>
        {
            Some(analysis.reason(kind.stack, kind.state))
        }
        Activity::Waiting(_) => Some(ReasonIx::CPU),
        _ => None,
    };
    let party = |party| {
        let (name, tid) = analysis.party(party, reason().unwrap_or(ReasonIx::OTHER));
        Key {
            name,
            party: tid.map(|tid| (census.process_of(thread).recording, tid)),
            ..Key::default()
        }
    };
    let (comm, process) = (&census.threads[thread].comm, Some(census.threads[thread].process));
    let (key, sums) = match by {
        By::Stack => {
            let frames = analysis.frames(entry).into_iter().map(|label| label.text).collect();
            let reason = match kind.activity {
                Activity::Waiting(Cause::Slept) => Some(analysis.reason(kind.stack, kind.state)),
                _ => reason(),
            };
            (Key { frames, reason, ..named(&comm.to_utf8()) }, sums)
        }
        By::Function => {
            let labels = analysis.frames(entry);
            let is_woken = kind.activity == Activity::Waiting(Cause::Slept);
            let mut seen = FxHashSet::default();
            for (height, label) in
                labels.iter().rev().enumerate().filter(|(_, of)| seen.insert(&*of.text))
            {
                let own = if is_woken { sums.blocked.time } else { sums.whole.time };
                book(named(&label.text), sums, if height == 0 { own } else { Nanos::ZERO });
            }
            if is_woken {
                book(named(RUN_QUEUE), runnable, sums.runnable.time);
            }
            return sums.whole;
        }
        _ if kind.activity == Activity::Lost => (named("[lost]"), sums),
        By::Thread => (Key { thread: Some(thread), process, ..named(&comm.to_utf8()) }, sums),
        By::Process => {
            let leader = &census.threads[census.process_of(thread).leader];
            (Key { process, ..named(&leader.comm.to_utf8()) }, sums)
        }
        By::Host => (named(&analysis.host_of(thread).to_utf8()), sums),
        By::Reason => {
            let Some(reason) = reason() else {
                book(named("[on CPU]"), sums, Nanos::ZERO);
                return sums.whole;
            };
            book(named(analysis.classifier.name(reason)), blocked, Nanos::ZERO);
            book(named(analysis.classifier.name(ReasonIx::CPU)), runnable, Nanos::ZERO);
            return Sum { count: sums.blocked.count + sums.runnable.count, ..sums.whole };
        }
        By::Object => match kind.object {
            None => (named("[no object]"), blocked),
            // A path or a pipe is the same thing in every process.
            Some(object @ Object::Target(target))
                if !census.target(target).as_bytes().starts_with(b"anon_inode:") =>
            {
                (named(&analysis.object_name(object)), blocked)
            }
            Some(object) => (Key { process, ..named(&analysis.object_name(object)) }, blocked),
        },
        By::Waker => (kind.waker.map_or_else(|| named("[no wake-up]"), party), blocked),
        By::Preemptor if kind.activity != Activity::Waiting(Cause::Preempted) => {
            return Sum::default();
        }
        By::Preemptor => {
            (kind.preemptor.map_or_else(|| named("[unknown]"), |by| party((by, None))), sums)
        }
    };
    book(key, sums, Nanos::ZERO);
    sums.whole
}
