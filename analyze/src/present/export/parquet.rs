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

use crate::base::error::Error;
use crate::compute::activity::Activity;
use crate::compute::analysis::Analysis;
use crate::compute::objects::full_name;
use crate::ingest::slice::Wait;
use crate::present::phrases::joined;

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
    required boolean estimated;
}";

struct Rows<'a> {
    analysis: &'a Analysis<'a>,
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

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let file = parse_message_type(SCHEMA).and_then(|schema| {
        SerializedFileWriter::new(Vec::new(), schema.into(), Arc::new(properties))
    });
    let mut rows = Rows { analysis, waits: Vec::new(), file: file.map_err(io::Error::other)?, out };
    analysis.each_wait(|wait| {
        rows.waits.push(wait);
        Ok(if rows.waits.len() >= GROUP_ROWS { rows.flush() } else { Ok(()) }?)
    })?;
    rows.flush()?;
    Ok(rows.out.write_all(&rows.file.into_inner().map_err(io::Error::other)?)?)
}

impl Rows<'_> {
    fn flush(&mut self) -> io::Result<()> {
        if !self.waits.is_empty() {
            self.write_group().map_err(io::Error::other)?;
            self.waits.clear();
        }
        self.out.write_all(&std::mem::take(self.file.inner_mut()))
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let (analysis, catalog, waits) = (self.analysis, self.analysis.catalog, &self.waits);
        let numbers = |value: &dyn Fn(&Wait) -> Option<u64>| {
            Values::Numbers(
                waits
                    .iter()
                    .map(|wait| value(wait).map(|value| value.try_into().unwrap_or(i64::MAX)))
                    .collect(),
            )
        };
        let times = |value: &dyn Fn(&Wait) -> Nanos| numbers(&|wait| Some(value(wait).0));
        let flags =
            |value: &dyn Fn(&Wait) -> bool| Values::Flags(waits.iter().map(value).collect());
        let reason = |wait: &Wait| analysis.reason(wait.kind());
        let columns: [&dyn Fn() -> Values; 16] = [
            &|| texts(waits, |wait| Some(wait.thread), |thread| catalog.host_of(thread).to_utf8()),
            &|| numbers(&|wait| Some(catalog.process_of(wait.thread).pid.0.into())),
            &|| numbers(&|wait| Some(catalog.threads[wait.thread].tid.0.into())),
            &|| texts(waits, |wait| Some(wait.thread), |at| catalog.threads[at].comm.to_utf8()),
            &|| times(&|wait| catalog.recording_of(wait.thread).since_start(wait.start)),
            &|| times(&|wait| catalog.recording_of(wait.thread).unix_time(wait.start)),
            &|| times(&Wait::length),
            &|| times(&|wait| wait.runnable().length()),
            &|| texts(waits, |wait| Some(wait.state), |state| state.to_string()),
            &|| texts(waits, |wait| Some(reason(wait)), |of| analysis.classifier.name(of).into()),
            &|| {
                let waker = |wait: &Wait| Some((wait.waker()?, reason(wait)));
                texts(waits, waker, |(waker, reason)| analysis.waker_name(waker, reason))
            },
            &|| numbers(&|wait| Some(catalog.tid_of(wait.waker()?.actor)?.0.into())),
            &|| {
                let object =
                    |wait: &Wait| Some((catalog.threads[wait.thread].process, wait.object?));
                texts(waits, object, |(process, object)| full_name(catalog, process, object))
            },
            &|| {
                let stack = |wait: &Wait| Some((Activity::Waiting(wait.cause), wait.stack));
                texts(waits, stack, |(activity, stack)| {
                    joined(&analysis.frames(activity, stack, false), ";")
                })
            },
            &|| flags(&Wait::is_cut),
            &|| flags(&|wait| wait.kind().is_estimated),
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
