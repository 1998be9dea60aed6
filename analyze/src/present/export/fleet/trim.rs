//! Takes out of a dump's files the waits and spans that another dump now holds.

use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;

use offtrace_format::Nanos;
use parquet::basic::Type;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use rustc_hash::FxHashSet;

use super::entry::DumpEntry;
use super::overlap::holds_end_of;
use crate::base::interval::Interval;
use crate::present::export::parquet_file::{Columns, ParquetFile};

#[derive(Clone)]
enum Value {
    Null,
    Number(u64),
    Flag(bool),
    /// Many rows have the same stack.
    Text(Rc<str>),
}

type Row = Vec<Value>;

pub struct Trimmer<'a> {
    file: SerializedFileReader<File>,
    dump: &'a DumpEntry,
    /// What stays.
    times: &'a [Interval],
}

impl<'a> Trimmer<'a> {
    pub fn new(file: File, dump: &'a DumpEntry, times: &'a [Interval]) -> io::Result<Self> {
        Ok(Self { file: SerializedFileReader::new(file)?, dump, times })
    }

    pub fn spans(&self, out: &mut dyn Write) -> io::Result<()> {
        let (start, duration) = (self.column("start_unix_ns")?, self.column("duration_ns")?);
        self.rewrite(out, |row| {
            let stays = holds_end_of(self.time(&row[start], &row[duration]), self.times);
            Vec::from_iter(stays.then_some(row))
        })
    }

    /// The rows are those that the dump itself would give for these times.
    pub fn waits(&self, out: &mut dyn Write) -> io::Result<()> {
        let (start, duration) = (self.column("start_unix_ns")?, self.column("duration_ns")?);
        let (offset, runnable) = (self.column("start_ns")?, self.column("runnable_ns")?);
        let cut = self.column("cut")?;
        self.rewrite(out, |row| {
            let whole = self.time(&row[start], &row[duration]);
            let on_run_queue = Interval { start: whole.end - row[runnable].time(), ..whole };
            let parts = self.times.iter().map(|&time| whole.within(time));
            let cut_down = |part: Interval| {
                let mut row = row.clone();
                row[start] = Value::Number(self.dump.unix_time(part.start).0);
                row[offset] = Value::Number((part.start - self.dump.name.start).0);
                row[duration] = Value::Number(part.length().0);
                row[runnable] = Value::Number(on_run_queue.within(part).length().0);
                row[cut] = Value::Flag(row[cut].flag() || part != whole);
                row
            };
            parts.filter(|part| !part.is_empty()).map(cut_down).collect()
        })
    }

    /// On the recording's own clock.
    fn time(&self, start_unix: &Value, duration: &Value) -> Interval {
        let start = self.dump.name.start + (start_unix.time() - self.dump.start_unix);
        Interval { start, end: start + duration.time() }
    }

    fn column(&self, name: &str) -> io::Result<usize> {
        let columns = self.file.metadata().file_metadata().schema_descr().columns();
        let position = columns.iter().position(|column| column.name() == name);
        position.ok_or_else(|| io::Error::other(format!("it has no column {name}")))
    }

    fn rewrite(&self, out: &mut dyn Write, change: impl Fn(Row) -> Vec<Row>) -> io::Result<()> {
        let schema = self.file.metadata().file_metadata().schema_descr();
        let fill = |table: &mut Columns<Row>| {
            schema.columns().iter().enumerate().try_for_each(|(at, it)| match it.physical_type() {
                Type::INT64 => table.numbers(|row| row[at].number()),
                Type::BOOLEAN => table.flags(|row| row[at].flag()),
                _ => table.own_texts(|row| row[at].text()),
            })
        };
        let mut file = ParquetFile::with_schema(schema.root_schema_ptr(), out, fill)?;
        let mut texts = FxHashSet::default();
        for row in self.file.get_row_iter(None)? {
            let row = row?;
            let values = row.get_column_iter().map(|(_, field)| Value::new(field, &mut texts));
            change(values.collect()).into_iter().try_for_each(|row| file.push(row))?;
        }
        file.finish()
    }
}

impl Value {
    fn new(field: &Field, texts: &mut FxHashSet<Rc<str>>) -> Self {
        match field {
            &Field::Long(number) => Self::Number(number.cast_unsigned()),
            &Field::Bool(flag) => Self::Flag(flag),
            Field::Str(text) => {
                Self::Text(texts.get(text.as_str()).cloned().unwrap_or_else(|| {
                    let text = Rc::<str>::from(text.as_str());
                    texts.insert(text.clone());
                    text
                }))
            }
            _ => Self::Null,
        }
    }

    fn number(&self) -> Option<u64> {
        if let Self::Number(number) = *self { Some(number) } else { None }
    }

    fn time(&self) -> Nanos {
        Nanos(self.number().unwrap_or(0))
    }

    fn flag(&self) -> bool {
        matches!(self, Self::Flag(true))
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
