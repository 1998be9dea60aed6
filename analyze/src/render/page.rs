//! What a view has to say, apart from how it is written.

use offtrace_format::{Nanos, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Empty,
    Text(String),
    /// A number that names something, such as a pid.
    Id(u64),
    Count(u64),
    Time(Nanos),
    /// From 0 to 1.
    Share(f64),
    /// A share, drawn.
    Bar(f64),
    Flag(bool),
    /// From the root to the leaf.
    Frames(Vec<String>),
    /// A number for programs, and its text for people.
    Shown(serde_json::Number, String),
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&Text> for Cell {
    fn from(text: &Text) -> Self {
        Self::Text(text.to_utf8())
    }
}

impl From<u32> for Cell {
    fn from(id: u32) -> Self {
        Self::Id(id.into())
    }
}

impl From<u64> for Cell {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<Nanos> for Cell {
    fn from(time: Nanos) -> Self {
        Self::Time(time)
    }
}

impl From<bool> for Cell {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

#[derive(Debug)]
pub struct Column {
    /// Its name in JSON and CSV, which leave it out if this is empty.
    pub key: String,
    /// Its name for people, who do not see it without one.
    pub heading: Option<String>,
    pub cells: Vec<Cell>,
}

#[derive(Debug)]
pub struct Table {
    pub key: &'static str,
    pub row_count: usize,
    pub columns: Vec<Column>,
}

impl Table {
    pub fn keyed(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.key.is_empty())
    }

    pub fn headed(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.columns.iter().filter_map(|column| Some((column.heading.as_deref()?, column)))
    }
}

/// Builds a table column by column.
pub struct TableOf<'a, Row> {
    rows: &'a [Row],
    table: Table,
}

impl<'a, Row> TableOf<'a, Row> {
    pub fn new(key: &'static str, rows: &'a [Row]) -> Self {
        Self { rows, table: Table { key, row_count: rows.len(), columns: Vec::new() } }
    }

    /// A column for people and programs.
    pub fn column<C: Into<Cell>>(
        self,
        key: &str,
        heading: &str,
        cell: impl Fn(&'a Row) -> C,
    ) -> Self {
        self.column_if(true, key, heading, cell)
    }

    /// A column for programs, which people see only if `is_shown`.
    pub fn column_if<C: Into<Cell>>(
        mut self,
        is_shown: bool,
        key: &str,
        heading: &str,
        cell: impl Fn(&'a Row) -> C,
    ) -> Self {
        let cells = self.rows.iter().map(|row| cell(row).into()).collect();
        let heading = is_shown.then(|| heading.to_owned());
        self.table.columns.push(Column { key: key.to_owned(), heading, cells });
        self
    }

    /// A column for programs only.
    pub fn data<C: Into<Cell>>(self, key: &str, cell: impl Fn(&'a Row) -> C) -> Self {
        self.column_if(false, key, "", cell)
    }

    /// A column for people only.
    pub fn shown<C: Into<Cell>>(self, heading: &str, cell: impl Fn(&'a Row) -> C) -> Self {
        self.column("", heading, cell)
    }

    pub fn finish(self) -> Block {
        Block::Table(self.table)
    }
}

#[derive(Debug)]
pub enum Block {
    /// A sentence, for people only.
    Note(String),
    /// A key for programs, a name for people, and a value. Either name may be empty.
    Facts(Vec<(&'static str, &'static str, Cell)>),
    Table(Table),
}

impl Block {
    pub fn warning(text: &str) -> Self {
        Self::Note(format!("Warning: {text}."))
    }
}

pub type Page = [Block];

pub fn share(part: Nanos, whole: Nanos) -> f64 {
    if whole == Nanos::ZERO { 0.0 } else { part.0 as f64 / whole.0 as f64 }
}

/// Rounding never turns something into nothing, or nearly all into all.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        100.0 => "100%".to_owned(),
        ..0.05 => "<0.1%".to_owned(),
        99.95..100.0 => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// With commas between the thousands.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// The count, and the noun in the number that goes with it.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match noun {
        _ if count == 1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(count))
}

pub fn shortened(text: &str, max_characters: usize) -> String {
    match text.char_indices().nth(max_characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
