//! One row for each wait.

use std::cell::LazyCell;
use std::io::Write;

use offtrace_format::{Nanos, Text};

use super::parquet_file::{Columns, ParquetFile};
use crate::base::error::Error;
use crate::base::ids::{List, ProcessIx, RecordingIx, SocketIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::causes::segment_causes::SegmentCauses;
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::{full_name, peer_name};
use crate::compute::common::pods;
use crate::compute::profiles::holders::main_holder;
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::{Actor, Wait};
use crate::model::catalog::{Catalog, Recording};
use crate::present::naming;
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
    optional binary pod (STRING);
    optional binary device (STRING);
    optional binary holder (STRING);
    optional int64 holder_tid;
    optional binary peer (STRING);
    optional binary cgroup (STRING);
    optional int64 container_pid;
    optional binary labels (STRING);
}";

struct Row {
    wait: Wait,
    holder: Option<Actor>,
    socket: Option<SocketIx>,
}

/// As a JSON object, if there are any.
pub fn labels(recording: &Recording) -> Option<String> {
    let labels = serde_json::Value::from_iter(recording.labels());
    recording.labels().next().map(|_| labels.to_string())
}

/// The columns `cgroup`, `container_pid` and `labels`.
pub fn process_columns<Row>(
    table: &mut Columns<Row>,
    catalog: &Catalog,
    thread: impl Fn(&Row) -> ThreadIx,
) -> parquet::errors::Result<()> {
    let process = |row: &Row| catalog.process_of(thread(row));
    table.texts(|row| process(row).cgroup.as_deref(), Text::to_utf8)?;
    table.numbers(|row| Some(process(row).inner_pid?.0.into()))?;
    let labels: List<RecordingIx, _> = catalog.recordings.values().map(labels).collect();
    table.texts(|row| labels[process(row).recording].as_deref(), str::to_owned)
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    write_within(analysis, &[Interval { start: Nanos::ZERO, end: Nanos::MAX }], out)
}

/// Waits that cross the ends of `times` are cut there.
pub fn write_within(
    analysis: &Analysis,
    times: &[Interval],
    out: &mut dyn Write,
) -> Result<(), Error> {
    let catalog = analysis.catalog;
    let reason = |wait: &Wait| analysis.reason(wait.kind());
    let pods: List<ProcessIx, _> = catalog.processes.values().map(pods::of_process).collect();
    let mut file = ParquetFile::new(SCHEMA, out, |table: &mut Columns<Row>| {
        table.texts(
            |Row { wait, .. }| Some(wait.thread),
            |thread| catalog.host_of(thread).to_utf8(),
        )?;
        table.numbers(|Row { wait, .. }| Some(catalog.process_of(wait.thread).pid.0.into()))?;
        table.numbers(|Row { wait, .. }| Some(catalog.threads[wait.thread].tid.0.into()))?;
        table
            .texts(|Row { wait, .. }| Some(wait.thread), |at| catalog.threads[at].comm.to_utf8())?;
        table
            .times(|Row { wait, .. }| catalog.recording_of(wait.thread).since_start(wait.start))?;
        table.times(|Row { wait, .. }| catalog.recording_of(wait.thread).unix_time(wait.start))?;
        table.times(|row| row.wait.length())?;
        table.times(|Row { wait, .. }| wait.runnable().length())?;
        table.texts(|Row { wait, .. }| Some(wait.state), |state| state.to_string())?;
        table.texts(
            |Row { wait, .. }| Some(reason(wait)),
            |of| analysis.classifier.name(of).into(),
        )?;
        table.texts(
            |Row { wait, .. }| Some((wait.waker()?, reason(wait))),
            |(waker, reason)| analysis.waker_name(waker, reason),
        )?;
        table.numbers(|Row { wait, .. }| Some(catalog.tid_of(wait.waker()?.actor)?.0.into()))?;
        table.texts(
            |Row { wait, .. }| Some((catalog.threads[wait.thread].process, wait.object?)),
            |(process, object)| full_name(catalog, process, object),
        )?;
        table.texts(
            |Row { wait, .. }| Some((Activity::Waiting(wait.cause), wait.stack)),
            |(activity, stack)| joined(&analysis.frames(activity, stack, false), ";"),
        )?;
        table.flags(|row| row.wait.is_cut())?;
        table.flags(|Row { wait, .. }| wait.kind().is_estimated)?;
        table.texts(
            |Row { wait, .. }| pods[catalog.threads[wait.thread].process].as_deref(),
            str::to_owned,
        )?;
        table.texts(
            |Row { wait, .. }| {
                catalog.device(catalog.process_of(wait.thread).recording, wait.object)
            },
            Text::to_utf8,
        )?;
        table.texts(|row| row.holder, |holder| naming::comm(analysis, holder))?;
        table.numbers(|row| Some(catalog.tid_of(row.holder?)?.0.into()))?;
        table.texts(
            |row| Some((row.wait.thread, row.socket?)),
            |(thread, socket)| peer_name(catalog, thread, socket).0,
        )?;
        process_columns(table, catalog, |row| row.wait.thread)
    })?;
    let vocabulary = Vocabulary::new(analysis);
    let context = &Context::new(analysis, &vocabulary);
    analysis.model.scan_forward(|segment| {
        let causes = LazyCell::new(|| SegmentCauses::new(context, segment));
        for (at, whole) in (0..).zip(&segment.slices.waits) {
            let Some(wait) = analysis.selection.apply(whole, segment.window) else { continue };
            let wait =
                Wait { object: wait.object.and_then(|_| segment.object(whole, catalog)), ..wait };
            let holder = context
                .is_lock(whole.kind())
                .then(|| main_holder(&causes, at, whole.blocked().within(segment.time)))
                .flatten();
            let socket = segment.socket(whole, catalog);
            let mut parts = times.iter().filter_map(|&time| wait.within(time));
            parts.try_for_each(|wait| file.push(Row { wait, holder, socket }))?;
        }
        Ok(())
    })?;
    Ok(file.finish()?)
}
