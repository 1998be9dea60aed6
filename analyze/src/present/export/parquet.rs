//! One row for each wait.

use std::io::Write;

use offtrace_format::Nanos;

use super::parquet_file::{Columns, ParquetFile};
use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::compute::activity::Activity;
use crate::compute::analysis::Analysis;
use crate::compute::objects::full_name;
use crate::ingest::slice::Wait;
use crate::present::phrases::joined;

const SCHEMA: &str = "message wait {
    required binary host (STRING);
    required int64 pid;
    required int64 tid;
    required binary comm (STRING);
    required int64 start_ns;
    required int64 start_unix_ns;
    required int64 duration_ns;
    required int64 runnable_ns;
    required binary state (STRING);
    required binary reason (STRING);
    optional binary waker (STRING);
    optional int64 waker_tid;
    optional binary object (STRING);
    required binary stack (STRING);
    required boolean cut;
    required boolean estimated;
}";

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    write_within(analysis, Interval { start: Nanos::ZERO, end: Nanos::MAX }, out)
}

/// Waits that cross the ends of `time` are cut there.
pub fn write_within(analysis: &Analysis, time: Interval, out: &mut dyn Write) -> Result<(), Error> {
    let catalog = analysis.catalog;
    let reason = |wait: &Wait| analysis.reason(wait.kind());
    let mut file = ParquetFile::new(SCHEMA, out, |table: &mut Columns<Wait>| {
        table.texts(|wait| Some(wait.thread), |thread| catalog.host_of(thread).to_utf8())?;
        table.numbers(|wait| Some(catalog.process_of(wait.thread).pid.0.into()))?;
        table.numbers(|wait| Some(catalog.threads[wait.thread].tid.0.into()))?;
        table.texts(|wait| Some(wait.thread), |at| catalog.threads[at].comm.to_utf8())?;
        table.times(|wait| catalog.recording_of(wait.thread).since_start(wait.start))?;
        table.times(|wait| catalog.recording_of(wait.thread).unix_time(wait.start))?;
        table.times(Wait::length)?;
        table.times(|wait| wait.runnable().length())?;
        table.texts(|wait| Some(wait.state), |state| state.to_string())?;
        table.texts(|wait| Some(reason(wait)), |of| analysis.classifier.name(of).into())?;
        table.texts(
            |wait| Some((wait.waker()?, reason(wait))),
            |(waker, reason)| analysis.waker_name(waker, reason),
        )?;
        table.numbers(|wait| Some(catalog.tid_of(wait.waker()?.actor)?.0.into()))?;
        table.texts(
            |wait| Some((catalog.threads[wait.thread].process, wait.object?)),
            |(process, object)| full_name(catalog, process, object),
        )?;
        table.texts(
            |wait| Some((Activity::Waiting(wait.cause), wait.stack)),
            |(activity, stack)| joined(&analysis.frames(activity, stack, false), ";"),
        )?;
        table.flags(Wait::is_cut)?;
        table.flags(|wait| wait.kind().is_estimated)
    })?;
    analysis.each_wait(|wait| Ok(wait.within(time).map_or(Ok(()), |wait| file.push(wait))?))?;
    Ok(file.finish()?)
}
