//! Writes a page's first table, or else its facts as one row, as CSV.

use std::io::{self, Write};

use offtrace_format::printable;

use super::json;
use super::page::{Block, Cell, Page};
use crate::base::words::frame;

pub fn write(page: &Page, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let mut write_row = |fields: Vec<String>| {
        writer.write_record(fields).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            _ => io::ErrorKind::InvalidData.into(),
        })
    };
    match page.iter().find(|block| block.is_for_programs()) {
        Some(Block::Table(table)) => {
            write_row(table.keyed().map(|column| inert(&column.key)).collect())?;
            for row in 0..table.row_count {
                write_row(table.keyed().map(|column| field(&column.cells[row])).collect())?;
            }
        }
        Some(Block::Facts(facts)) => {
            let keyed = || facts.iter().filter(|(key, ..)| !key.is_empty());
            write_row(keyed().map(|(key, ..)| inert(key)).collect())?;
            write_row(keyed().map(|(.., cell)| field(cell)).collect())?;
        }
        _ => {}
    }
    writer.flush()
}

fn field(cell: &Cell) -> String {
    match cell {
        Cell::Empty => String::new(),
        Cell::Text(text) => inert(text),
        Cell::Frames(frames) => {
            inert(&frames.iter().map(|name| frame(name)).collect::<Vec<_>>().join(";"))
        }
        Cell::Json(serde_json::Value::Null) => String::new(),
        Cell::Json(value) => inert(&value.to_string()),
        _ => json::value(cell).to_string(),
    }
}

/// A spreadsheet runs a field that starts like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    let text = printable(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.into_owned() }
}
