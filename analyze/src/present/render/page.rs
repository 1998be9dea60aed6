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
    /// For programs only.
    Json(serde_json::Value),
}

impl Cell {
    pub fn frames(frames: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Frames(frames.into_iter().map(|frame| frame.to_string()).collect())
    }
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
    /// Without one it is for people only.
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
    /// It belongs to the note before it, and is never wrapped, so that a command can be copied.
    Line(String),
    /// The same with a label, and wrapped.
    Item(&'static str, String),
    /// A node of a tree at this depth, after its parent. It is wrapped.
    Branch(usize, String),
    /// A key for programs, a name for people, and a value. Either name may be empty.
    Facts(Vec<(&'static str, &'static str, Cell)>),
    Table(Table),
}

impl Block {
    pub fn is_for_programs(&self) -> bool {
        matches!(self, Self::Facts(_))
            || matches!(self, Self::Table(table) if !table.key.is_empty())
    }

    pub fn is_for_people(&self) -> bool {
        match self {
            Self::Note(_) | Self::Line(_) | Self::Item(..) | Self::Branch(..) => true,
            Self::Facts(facts) => facts.iter().any(|(_, name, _)| !name.is_empty()),
            Self::Table(table) => table.row_count > 0 && table.headed().next().is_some(),
        }
    }

    pub fn warning(text: &str) -> Self {
        Self::Note(format!("Warning: {text}."))
    }
}

pub type Page = [Block];
