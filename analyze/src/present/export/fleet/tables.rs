//! The tables of spans and of findings.

use std::collections::BTreeSet;
use std::io::{self, Write};

use offtrace_format::Nanos;

use super::entry::{DumpEntry, FindingEntry, StallEntry};
use super::overlap::{FindingShare, Neighbours, holds_end_of};
use crate::base::error::Error;
use crate::base::ids::{List, ProcessIx};
use crate::base::interval::Interval;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pods;
use crate::compute::common::pools::Pools;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::finding::{Finding, Stall};
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::span::{Found, Span, SpanKind};
use crate::present::export::parquet::process_columns;
use crate::present::export::parquet_file::{Columns, ParquetFile};
use crate::present::phrases::goes_on;
use crate::present::views::findings::{cause, sentence};

const SPANS: &str = "message span {
    required binary host (STRING);
    required binary trace (STRING);
    required int64 pid;
    required int64 tid;
    required binary comm (STRING);
    required binary name (STRING);
    required binary id (STRING);
    required int64 start_unix_ns;
    required int64 duration_ns;
    required boolean marked;
    required binary kind (STRING);
    optional binary pod (STRING);
    optional binary cgroup (STRING);
    optional int64 container_pid;
    optional binary labels (STRING);
}";

const FINDINGS: &str = "message finding {
    required binary host (STRING);
    required binary trace (STRING);
    required binary kind (STRING);
    required binary text (STRING);
    required int64 cost_ns;
    required int64 count;
    required int64 tid;
    required binary comm (STRING);
    required int64 start_unix_ns;
    required int64 longest_ns;
    optional int64 cause_tid;
    optional binary cause_comm (STRING);
    optional binary cause_stack (STRING);
    optional binary cause_object (STRING);
    optional binary cause_cgroup (STRING);
    optional binary cause_peer (STRING);
    optional binary cause_device (STRING);
    optional binary cause_pod (STRING);
    required boolean triggered;
    optional binary labels (STRING);
}";

/// Those that end within `times`.
pub fn spans(
    analysis: &Analysis,
    finder: &SpanFinder,
    trace: &str,
    times: &[Interval],
    out: &mut dyn Write,
) -> Result<(), Error> {
    let catalog = analysis.catalog;
    let pods: List<ProcessIx, _> = catalog.processes.values().map(pods::of_process).collect();
    let mut file = ParquetFile::new(SPANS, out, |table: &mut Columns<Span>| {
        table.texts(|span| Some(span.thread), |thread| catalog.host_of(thread).to_utf8())?;
        table.texts(|_| Some(trace), str::to_owned)?;
        table.numbers(|span| Some(catalog.process_of(span.thread).pid.0.into()))?;
        table.numbers(|span| Some(catalog.threads[span.thread].tid.0.into()))?;
        table.texts(|span| Some(span.thread), |thread| catalog.threads[thread].comm.to_utf8())?;
        table.texts(|span| Some(span.group), |group| finder.groups[group].name.clone())?;
        table.texts(|span| Some(span.id(catalog)), |id| id.to_string())?;
        table.times(|span| catalog.recording_of(span.thread).unix_time(span.time.start))?;
        table.times(|span| span.time.length())?;
        table.flags(|span| finder.groups[span.group].kind == SpanKind::Marked)?;
        table.own_texts(|span| Some(finder.groups[span.group].kind.name()))?;
        table.texts(|span| pods[catalog.threads[span.thread].process].as_deref(), str::to_owned)?;
        process_columns(table, catalog, |span| span.thread)
    })?;
    let mut written = Ok(());
    finder.each_with_detail(|found, detail| match found {
        // A later dump may hold its answer, and its true length.
        Found::Span(span) if detail.is_unanswered && goes_on(catalog, span.thread, span.time) => {}
        Found::Span(span) if holds_end_of(span.time, times) && written.is_ok() => {
            written = file.push(span)
        }
        _ => {}
    })?;
    Ok(written.and_then(|()| file.finish())?)
}

pub fn finding_entries(
    analysis: &Analysis,
    pools: &Pools,
    diagnosis: &Diagnosis,
) -> Vec<FindingEntry> {
    let threads = &analysis.catalog.threads;
    let stall_entry =
        |stall: &Stall| StallEntry { tid: threads[stall.thread].tid, time: stall.time };
    let entry = |(rank, finding): (usize, &Finding)| {
        let cause = cause::json(analysis, finding);
        let only = std::slice::from_ref(&finding.longest);
        let stalls = if finding.stalls.is_empty() { only } else { &finding.stalls };
        let stalled = BTreeSet::from_iter(stalls.iter().chain(only).map(|stall| stall.thread));
        let (stalls, cost, count) = match rank == 0 && repeats_a_stall(diagnosis) {
            true => (&[][..], Nanos::ZERO, 0),
            false => (stalls, finding.cost, finding.count),
        };
        FindingEntry {
            kind: finding.kind.name().to_owned(),
            text: sentence::of(analysis, pools, finding),
            cost,
            count,
            longest: stall_entry(&finding.longest),
            stalls: stalls.iter().map(stall_entry).collect(),
            comms: stalled
                .iter()
                .map(|&at| (threads[at].tid, threads[at].comm.to_utf8()))
                .collect(),
            cause_tid: cause["tid"].as_u64(),
            cause_texts: ["comm", "stack", "object", "cgroup", "peer", "device", "pod"]
                .map(|key| cause[key].as_str().map(str::to_owned)),
            is_triggered: rank == 0 && diagnosis.fired.is_some(),
        }
    };
    diagnosis.findings.iter().enumerate().map(entry).collect()
}

/// The stall that fired a trigger can lead with a finding of its own, although another holds it too.
fn repeats_a_stall(diagnosis: &Diagnosis) -> bool {
    let Some((first, others)) = diagnosis.findings.split_first() else { return false };
    let Stall { thread, time } = first.longest;
    let is_same = |other: &Stall| other.thread == thread && !other.time.within(time).is_empty();
    diagnosis.fired.is_some()
        && first.stalls.is_empty()
        && others.iter().flat_map(|finding| &finding.stalls).any(is_same)
}

/// The stalls that a neighbour counts are left out.
pub fn findings(dump: &DumpEntry, neighbours: &Neighbours, out: &mut dyn Write) -> io::Result<()> {
    let mut file = ParquetFile::new(FINDINGS, out, |table: &mut Columns<FindingShare>| {
        table.texts(|_| Some(dump.host.as_str()), str::to_owned)?;
        table.texts(|_| Some(dump.trace.as_str()), str::to_owned)?;
        table.own_texts(|row| Some(&row.finding.kind))?;
        table.own_texts(|row| Some(&row.finding.text))?;
        table.times(|row| row.cost)?;
        table.numbers(|row| Some(row.count))?;
        table.numbers(|row| Some(row.longest.tid.0.into()))?;
        table.own_texts(|row| {
            let known = row.finding.comms.iter().find(|(tid, _)| *tid == row.longest.tid);
            Some(known.map_or("", |(_, comm)| comm))
        })?;
        table.times(|row| dump.unix_time(row.longest.time.start))?;
        table.times(|row| row.longest.time.length())?;
        table.numbers(|row| row.finding.cause_tid)?;
        for key in 0..7 {
            table.own_texts(|row| row.finding.cause_texts[key].as_deref())?;
        }
        table.flags(|row| row.finding.is_triggered)?;
        table.texts(|_| dump.labels.as_deref(), str::to_owned)
    })?;
    neighbours.findings(dump).into_iter().try_for_each(|row| file.push(row))?;
    file.finish()
}
