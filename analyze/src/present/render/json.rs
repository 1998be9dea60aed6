//! Writes a page as JSON: one table as an array of objects, and anything more as an object.

use std::io::{self, Write};

use serde_json::{Map, Value};

use super::page::{Block, Cell, Page, Table};

pub fn write(page: &Page, out: &mut dyn Write) -> io::Result<()> {
    let blocks: Vec<&Block> = page.iter().filter(|block| block.is_for_programs()).collect();
    if let [Block::Table(table)] = blocks[..] {
        write_rows(table, "", out)?;
        return writeln!(out);
    }
    let mut separator = "{";
    for block in blocks {
        let mut write_key = |key: &str, out: &mut dyn Write| {
            write!(out, "{}\n  \"{key}\": ", std::mem::replace(&mut separator, ","))
        };
        match block {
            Block::Facts(facts) => {
                for (key, _, cell) in facts.iter().filter(|(key, ..)| !key.is_empty()) {
                    write_key(key, out)?;
                    write_value(&value(cell), out)?;
                }
            }
            Block::Table(table) => {
                write_key(table.key, out)?;
                write_rows(table, "  ", out)?;
            }
            Block::Note(_) | Block::Line(_) | Block::Item(..) | Block::Branch(..) => {}
        }
    }
    writeln!(out, "\n}}")
}

pub fn value(cell: &Cell) -> Value {
    match cell {
        Cell::Empty => Value::Null,
        Cell::Text(text) => text.as_str().into(),
        Cell::Id(number) | Cell::Count(number) => (*number).into(),
        Cell::Time(time) => time.0.into(),
        Cell::Share(share) | Cell::Bar(share) => (*share).into(),
        Cell::Flag(flag) => (*flag).into(),
        Cell::Frames(frames) => frames.as_slice().into(),
        Cell::Json(value) => value.clone(),
        Cell::Shown(number, _) => number.clone().into(),
    }
}

/// One row on each line.
fn write_rows(table: &Table, indent: &str, out: &mut dyn Write) -> io::Result<()> {
    if table.row_count == 0 {
        return write!(out, "[]");
    }
    for row in 0..table.row_count {
        let fields = table.keyed().map(|column| (column.key.clone(), value(&column.cells[row])));
        write!(out, "{}\n{indent}  ", if row == 0 { "[" } else { "," })?;
        write_value(&fields.collect::<Map<_, _>>().into(), out)?;
    }
    write!(out, "\n{indent}]")
}

/// JSON lets more control characters through than a terminal should see. Escaped, they mean the same.
fn write_value(value: &Value, out: &mut dyn Write) -> io::Result<()> {
    let text = value.to_string();
    if let std::borrow::Cow::Borrowed(text) = offtrace_format::printable(&text) {
        return out.write_all(text.as_bytes());
    }
    text.chars().try_for_each(|c| match offtrace_format::printable(c.encode_utf8(&mut [0; 4])) {
        std::borrow::Cow::Borrowed(plain) => out.write_all(plain.as_bytes()),
        std::borrow::Cow::Owned(_) => write!(out, "\\u{:04x}", u32::from(c)),
    })
}
