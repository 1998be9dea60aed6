//! Writes a page as aligned text.

use std::io::{self, Write};

use offtrace_format::printable;
use unicode_width::UnicodeWidthStr;

use super::page::{Block, Cell, Column, Page, Table};
use crate::base::words::{ARROW, grouped, percent};

const WIDTH: usize = 100;
const BAR_WIDTH: f64 = 20.0;
/// A longer cell pushes the rest of its own row to the right, and not that of all rows.
const MAX_PADDED_WIDTH: usize = 60;
const STACK_INDENT: &str = "        ";

pub fn write(page: &Page, out: &mut dyn Write) -> io::Result<()> {
    let mut is_first = true;
    let mut follows_note = false;
    for block in page.iter().filter(|block| block.is_for_people()) {
        // A note belongs to what follows it.
        if !is_first
            && !follows_note
            && !matches!(block, Block::Line(_) | Block::Item(..) | Block::Branch(..))
        {
            writeln!(out)?;
        }
        match block {
            Block::Note(note) => write_note(note, out)?,
            Block::Line(line) => writeln!(out, "     {}", printable(line))?,
            Block::Item(label, text) => {
                let indents = [label, ""].map(|label| format!("     {label:9} "));
                let text = printable(text);
                write_wrapped(
                    text.split(' ').map(str::to_owned),
                    " ",
                    [&indents[0], &indents[1]],
                    out,
                )?
            }
            Block::Branch(depth, text) => {
                let indent = "  ".repeat(depth + 1);
                let indents = [
                    format!("{indent}{}", if *depth > 0 { "└ " } else { "" }),
                    format!("{indent}    "),
                ];
                write_wrapped(
                    printable(text).split(' ').map(str::to_owned),
                    " ",
                    [&indents[0], &indents[1]],
                    out,
                )?
            }
            Block::Facts(facts) => write_facts(facts, out)?,
            Block::Table(table) => write_table(table, out)?,
        }
        (is_first, follows_note) = (false, matches!(block, Block::Note(_)));
    }
    Ok(())
}

pub fn cell_text(cell: &Cell) -> String {
    match cell {
        Cell::Empty => "-".to_owned(),
        Cell::Text(text) | Cell::Shown(_, text) => printable(text).into_owned(),
        Cell::Id(id) => id.to_string(),
        Cell::Count(count) => grouped(*count),
        Cell::Time(time) => time.to_string(),
        Cell::Share(share) => percent(*share),
        Cell::Bar(share) => "█".repeat((share.clamp(0.0, 1.0) * BAR_WIDTH).round() as usize),
        Cell::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Cell::Json(value) => printable(&value.to_string()).into_owned(),
        Cell::Frames(frames) => printable(&frames.join(ARROW)).into_owned(),
    }
}

pub fn is_numeric(column: &Column) -> bool {
    let is_number = |cell: &Cell| {
        matches!(
            cell,
            Cell::Id(_) | Cell::Count(_) | Cell::Time(_) | Cell::Share(_) | Cell::Shown(..)
        )
    };
    column.cells.iter().any(is_number) || column.cells.iter().all(|cell| *cell == Cell::Empty)
}

fn write_note(note: &str, out: &mut dyn Write) -> io::Result<()> {
    write_wrapped(printable(note).split(' ').map(str::to_owned), " ", ["", "  "], out)
}

fn write_facts(facts: &[(&str, &str, Cell)], out: &mut dyn Write) -> io::Result<()> {
    let width = facts.iter().map(|(_, name, _)| name.len()).max().unwrap_or(0);
    let mut named = facts.iter().filter(|(_, name, _)| !name.is_empty());
    named.try_for_each(|(_, name, value)| writeln!(out, "{name:width$}  {}", cell_text(value)))
}

/// A stack has no heading, and stands below its row.
fn write_table(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let is_stack = |(heading, column): &(&str, &Column)| {
        heading.is_empty() && column.cells.iter().any(|cell| matches!(cell, Cell::Frames(_)))
    };
    let (stacks, columns): (Vec<_>, Vec<_>) = table.headed().partition(is_stack);
    let columns: Vec<(Vec<String>, usize, bool)> = columns
        .into_iter()
        .map(|(heading, column)| {
            let texts: Vec<String> = [printable(heading).into_owned()]
                .into_iter()
                .chain(column.cells.iter().map(cell_text))
                .collect();
            let width = texts.iter().map(|text| text.width()).max().unwrap_or(0);
            (texts, width.min(MAX_PADDED_WIDTH), is_numeric(column))
        })
        .collect();
    for line in 0..=table.row_count {
        let cells = columns.iter().map(|(texts, width, is_numeric)| {
            let (text, padding) =
                (&texts[line], " ".repeat(width.saturating_sub(texts[line].width())));
            if *is_numeric { format!("{padding}{text}") } else { format!("{text}{padding}") }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        for (_, column) in stacks.iter().filter(|_| line > 0) {
            if let Cell::Frames(frames) = &column.cells[line - 1] {
                let frames = frames.iter().map(|frame| printable(frame).into_owned());
                write_wrapped(frames, ARROW, [STACK_INDENT; 2], out)?;
            }
        }
    }
    Ok(())
}

fn write_wrapped(
    words: impl Iterator<Item = String>,
    separator: &str,
    [first_indent, indent]: [&str; 2],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut column = None;
    for word in words {
        let (lead, start) = match column {
            None => (first_indent.to_owned(), first_indent.len()),
            Some(at) if at + separator.width() + word.width() <= WIDTH => {
                (separator.to_owned(), at + separator.width())
            }
            Some(_) => {
                let lead = format!("{indent}{}", separator.trim_start());
                (format!("\n{lead}"), lead.width())
            }
        };
        write!(out, "{lead}{word}")?;
        column = Some(start + word.width());
    }
    if column.is_some() { writeln!(out) } else { Ok(()) }
}
