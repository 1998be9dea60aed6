//! Writes rows of any type as a Parquet file, a row group at a time.

use std::hash::Hash;
use std::io::{self, Write};

use offtrace_format::Nanos;
use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::TypePtr;
use rustc_hash::FxHashMap;

const GROUP_ROWS: usize = 1 << 17;

pub struct ParquetFile<'a, Row, Fill> {
    rows: Vec<Row>,
    fill: Fill,
    /// It writes into memory, which is emptied into `out` after each group.
    file: SerializedFileWriter<Vec<u8>>,
    out: &'a mut dyn Write,
}

/// Takes the columns of one row group, in the order of the schema.
pub struct Columns<'a, Row> {
    rows: &'a [Row],
    group: SerializedRowGroupWriter<'a, Vec<u8>>,
}

impl<'a, Row, Fill: Fn(&mut Columns<Row>) -> Result<()>> ParquetFile<'a, Row, Fill> {
    pub fn new(schema: &str, out: &'a mut dyn Write, fill: Fill) -> io::Result<Self> {
        Self::with_schema(parse_message_type(schema)?.into(), out, fill)
    }

    pub fn with_schema(schema: TypePtr, out: &'a mut dyn Write, fill: Fill) -> io::Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let file = SerializedFileWriter::new(Vec::new(), schema, properties.into())?;
        Ok(Self { rows: Vec::new(), fill, file, out })
    }

    pub fn push(&mut self, row: Row) -> io::Result<()> {
        self.rows.push(row);
        if self.rows.len() >= GROUP_ROWS { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.out.write_all(&self.file.into_inner()?)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.rows.is_empty() {
            let mut columns = Columns { rows: &self.rows, group: self.file.next_row_group()? };
            (self.fill)(&mut columns)?;
            columns.group.close()?;
        }
        self.rows.clear();
        self.out.write_all(&std::mem::take(self.file.inner_mut()))
    }
}

impl<Row> Columns<'_, Row> {
    pub fn numbers(&mut self, value: impl Fn(&Row) -> Option<u64>) -> Result<()> {
        self.write::<Int64Type>(|row| value(row).map(|value| value.try_into().unwrap_or(i64::MAX)))
    }

    pub fn times(&mut self, value: impl Fn(&Row) -> Nanos) -> Result<()> {
        self.numbers(|row| Some(value(row).0))
    }

    pub fn flags(&mut self, value: impl Fn(&Row) -> bool) -> Result<()> {
        self.write::<BoolType>(|row| Some(value(row)))
    }

    /// For texts that the rows hold themselves.
    pub fn own_texts(&mut self, text: impl Fn(&Row) -> Option<&str>) -> Result<()> {
        let mut made = FxHashMap::<String, ByteArray>::default();
        self.write::<ByteArrayType>(|row| {
            let text = text(row)?;
            Some(made.entry(text.to_owned()).or_insert_with(|| text.into()).clone())
        })
    }

    /// Each distinct key's text is made once.
    pub fn texts<Key: Copy + Eq + Hash>(
        &mut self,
        key: impl Fn(&Row) -> Option<Key>,
        text: impl Fn(Key) -> String,
    ) -> Result<()> {
        let mut made = FxHashMap::<Key, ByteArray>::default();
        self.write::<ByteArrayType>(|row| {
            let key = key(row)?;
            Some(made.entry(key).or_insert_with(|| text(key).into_bytes().into()).clone())
        })
    }

    fn write<T: DataType>(&mut self, value: impl FnMut(&Row) -> Option<T::T>) -> Result<()> {
        let values = Vec::from_iter(self.rows.iter().map(value));
        let levels = Vec::from_iter(values.iter().map(|value| i16::from(value.is_some())));
        let column = self.group.next_column()?;
        let mut column = column.ok_or_else(|| ParquetError::General("too few columns".into()))?;
        let values = Vec::from_iter(values.into_iter().flatten());
        column.typed::<T>().write_batch(&values, Some(&levels), None)?;
        column.close()
    }
}
