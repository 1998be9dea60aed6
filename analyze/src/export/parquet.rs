//! One row for each wait, written a row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use offtrace_format::Nanos;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;

use crate::analysis::{Analysis, Collector, Needs};
use crate::estimate::Activity;
use crate::filter::WaitFilter;
use crate::timeline::{Finding, Wait};
use crate::{Error, Query};

const GROUP_ROWS: usize = 1 << 17;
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
}";

struct Rows<'a> {
    known: &'a Analysis,
    filter: WaitFilter,
    waits: Vec<Wait>,
    /// It writes into memory, which is emptied into `out` after each group.
    file: SerializedFileWriter<Vec<u8>>,
    out: &'a mut dyn Write,
}

enum Values {
    Numbers(Vec<Option<i64>>),
    Texts(Vec<Option<ByteArray>>),
    Flags(Vec<bool>),
}

pub fn write(query: &Query, known: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let file = parse_message_type(SCHEMA).and_then(|schema| {
        SerializedFileWriter::new(Vec::new(), schema.into(), Arc::new(properties))
    });
    let mut rows = Rows {
        known,
        filter: WaitFilter::default(),
        waits: Vec::new(),
        file: file.map_err(io::Error::other)?,
        out,
    };
    let analysis = Analysis::run(query, &mut [&mut rows])?;
    rows.flush(&analysis)?;
    Ok(rows.out.write_all(&rows.file.into_inner().map_err(io::Error::other)?)?)
}

impl Rows<'_> {
    fn flush(&mut self, analysis: &Analysis) -> io::Result<()> {
        if !self.waits.is_empty() {
            self.write_group(analysis).map_err(io::Error::other)?;
            self.waits.clear();
        }
        self.out.write_all(&std::mem::take(self.file.inner_mut()))
    }

    fn write_group(&mut self, analysis: &Analysis) -> Result<(), ParquetError> {
        let (known, waits) = (self.known, &self.waits);
        let census = &known.census;
        let numbers = |value: &dyn Fn(&Wait) -> Option<u64>| {
            Values::Numbers(
                waits
                    .iter()
                    .map(|wait| value(wait).map(|value| value.try_into().unwrap_or(i64::MAX)))
                    .collect(),
            )
        };
        let times = |value: &dyn Fn(&Wait) -> Nanos| numbers(&|wait| Some(value(wait).0));
        let waker =
            |wait: &Wait| wait.wake.map(|wake| ((wake.by, wake.stack), analysis.reason_of(wait)));
        let columns: [&dyn Fn() -> Values; 15] = [
            &|| texts(waits, |wait| Some(wait.thread), |thread| known.host_of(thread).to_utf8()),
            &|| numbers(&|wait| Some(census.process_of(wait.thread).pid.0.into())),
            &|| numbers(&|wait| Some(census.threads[wait.thread].tid.0.into())),
            &|| {
                texts(
                    waits,
                    |wait| Some(wait.thread),
                    |thread| census.threads[thread].comm.to_utf8(),
                )
            },
            &|| times(&|wait| census.recording_of(wait.thread).since_start(wait.start)),
            &|| times(&|wait| census.recording_of(wait.thread).unix_time(wait.start)),
            &|| times(&Wait::length),
            &|| times(&|wait| wait.runnable().length()),
            &|| texts(waits, |wait| Some(wait.state()), |state| state.to_string()),
            &|| {
                texts(
                    waits,
                    |wait| Some(analysis.reason_of(wait)),
                    |reason| analysis.classifier.name(reason).into(),
                )
            },
            &|| texts(waits, waker, |(party, reason)| analysis.last_name(known, party, reason)),
            &|| numbers(&|wait| Some(analysis.party_tid(wait.wake?.by)?.into())),
            &|| texts(waits, |wait| wait.detail?.object, |object| analysis.object_name(object)),
            &|| {
                texts(
                    waits,
                    |wait| Some((wait.cause, wait.stack())),
                    |(cause, stack)| analysis.joined(Activity::Waiting(cause), stack, ";"),
                )
            },
            &|| {
                Values::Flags(
                    waits.iter().map(|wait| wait.is_cut_at_start || wait.is_cut_at_end).collect(),
                )
            },
        ];
        let mut group = self.file.next_row_group()?;
        for values in columns {
            let mut column = group
                .next_column()?
                .ok_or_else(|| ParquetError::General("too few columns".into()))?;
            match (column.untyped(), values()) {
                (ColumnWriter::Int64ColumnWriter(writer), Values::Numbers(values)) => {
                    let (levels, values) = without_nulls(values);
                    writer.write_batch(&values, Some(&levels), None)?
                }
                (ColumnWriter::ByteArrayColumnWriter(writer), Values::Texts(values)) => {
                    let (levels, values) = without_nulls(values);
                    writer.write_batch(&values, Some(&levels), None)?
                }
                (ColumnWriter::BoolColumnWriter(writer), Values::Flags(values)) => {
                    writer.write_batch(&values, None, None)?
                }
                _ => return Err(ParquetError::General("a column has the wrong type".into())),
            };
            column.close()?;
        }
        group.close().map(drop)
    }
}

/// Each distinct key's text is made once.
fn texts<Key: Copy + Eq + std::hash::Hash>(
    waits: &[Wait],
    key: impl Fn(&Wait) -> Option<Key>,
    text: impl Fn(Key) -> String,
) -> Values {
    let mut made = FxHashMap::<Key, ByteArray>::default();
    let value = |wait| {
        key(wait)
            .map(|key| made.entry(key).or_insert_with(|| text(key).into_bytes().into()).clone())
    };
    Values::Texts(waits.iter().map(value).collect())
}

fn without_nulls<T>(values: Vec<Option<T>>) -> (Vec<i16>, Vec<T>) {
    (
        values.iter().map(|value| value.is_some().into()).collect(),
        values.into_iter().flatten().collect(),
    )
}

impl Collector for Rows<'_> {
    fn needs(&self) -> Needs {
        Needs { objects: true, wakers: true, ..Needs::default() }
    }

    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        for finding in findings {
            if let Finding::Wait(wait) = finding
                && self.known.is_selected(wait.thread)
            {
                self.waits.extend(self.filter.apply(analysis, wait));
            }
        }
        Ok(if self.waits.len() >= GROUP_ROWS { self.flush(analysis) } else { Ok(()) }?)
    }
}
