//! The tables of spans and of findings. Both take a trace's name, and what says which rows are new.

use std::io::Write;

use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::compute::analysis::Analysis;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::finding::Finding;
use crate::compute::pools::Pools;
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::span::{Found, Span};
use crate::present::export::parquet_file::{Columns, ParquetFile};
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
    required boolean triggered;
}";

pub fn spans(
    analysis: &Analysis,
    finder: &SpanFinder,
    (trace, is_new): (&str, impl Fn(Interval) -> bool),
    out: &mut dyn Write,
) -> Result<(), Error> {
    let catalog = analysis.catalog;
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
        table.flags(|_| finder.has_marks())
    })?;
    let mut written = Ok(());
    finder.each(|found| match found {
        Found::Span(span) if is_new(span.time) && written.is_ok() => written = file.push(span),
        _ => {}
    })?;
    Ok(written.and_then(|()| file.finish())?)
}

/// A finding goes by its longest stall.
pub fn findings(
    analysis: &Analysis,
    pools: &Pools,
    diagnosis: &Diagnosis,
    (trace, ends): (&str, Interval),
    out: &mut dyn Write,
) -> Result<(), Error> {
    let catalog = analysis.catalog;
    let all = &diagnosis.findings;
    let causes = Vec::from_iter(all.iter().map(|finding| cause::json(analysis, finding)));
    let mut file = ParquetFile::new(FINDINGS, out, |table: &mut Columns<(usize, &Finding)>| {
        let thread = |&(_, finding): &(usize, &Finding)| finding.longest.thread;
        table.texts(|row| Some(thread(row)), |thread| catalog.host_of(thread).to_utf8())?;
        table.texts(|_| Some(trace), str::to_owned)?;
        table.texts(|(_, it)| Some(it.kind.name()), str::to_owned)?;
        table.texts(|&(rank, _)| Some(rank), |rank| sentence::of(analysis, pools, &all[rank]))?;
        table.times(|(_, it)| it.cost)?;
        table.numbers(|(_, it)| Some(it.count))?;
        table.numbers(|row| Some(catalog.threads[thread(row)].tid.0.into()))?;
        table.texts(|row| Some(thread(row)), |thread| catalog.threads[thread].comm.to_utf8())?;
        table.times(|row| catalog.recording_of(thread(row)).unix_time(row.1.longest.time.start))?;
        table.times(|(_, it)| it.longest.time.length())?;
        table.numbers(|&(rank, _)| causes[rank]["tid"].as_u64())?;
        for key in ["comm", "stack", "object", "cgroup"] {
            table.texts(|&(rank, _)| causes[rank][key].as_str(), str::to_owned)?;
        }
        table.flags(|&(rank, _)| rank == 0 && diagnosis.fired.is_some())
    })?;
    let mut rows = all.iter().enumerate().filter(|(_, it)| ends.contains(it.longest.time.end));
    rows.try_for_each(|row| file.push(row))?;
    Ok(file.finish()?)
}
