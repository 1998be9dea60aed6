//! Writes the report: one page that needs no network and no other file.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::markup::escape;
use super::page::{Block, Cell, Page, Table};
use super::text::{cell_text, is_numeric};
use crate::base::words::ARROW;
use crate::base::words::shortened;

/// These bound the page's size, whatever the names are.
const MAX_TEXT_CHARACTERS: usize = 300;
const MAX_FRAMES: usize = 64;
const MAX_FRAME_CHARACTERS: usize = 160;

macro_rules! scripts {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("scripts/", $name, ".js")))),*] };
}

/// They import each other as `report/NAME.js`.
const SCRIPTS: &[(&str, &str)] = &scripts![
    "axis",
    "colours",
    "commands",
    "data",
    "details",
    "dom",
    "findings",
    "flame",
    "heading",
    "heat_map",
    "main",
    "paint",
    "picks",
    "region",
    "requests",
    "rows",
    "search",
    "selection",
    "state",
    "table",
    "tables",
    "timeline",
    "waterfall",
    "words"
];

pub struct Document {
    pub title: String,
    pub above_findings: Vec<Block>,
    pub below_findings: Vec<Block>,
    /// The slowest spans against the usual ones.
    pub spans: Vec<Block>,
    /// Empty without goroutines or async tasks.
    pub tasks: Vec<Block>,
    /// They are about all of the report, whatever is selected in it.
    pub appendices: Vec<(&'static str, Vec<Block>)>,
    /// What the scripts draw from.
    pub data: Value,
}

pub fn write(document: &Document, out: &mut dyn Write) -> io::Result<()> {
    // Every other piece of the page is the name of what goes there.
    for (position, piece) in include_str!("report.html").split("%%").enumerate() {
        match piece {
            _ if position % 2 == 0 => write!(out, "{piece}")?,
            "title" => write!(out, "{}", escape(&shortened(&document.title, MAX_TEXT_CHARACTERS)))?,
            "style" => write!(out, "{}", include_str!("report.css"))?,
            "above" => write_page(&document.above_findings, out)?,
            "below" => write_page(&document.below_findings, out)?,
            "spans" => write_page(&document.spans, out)?,
            "tasks" => write_page(&document.tasks, out)?,
            "appendices" => {
                for (name, page) in &document.appendices {
                    writeln!(out, "<details><summary>{name}</summary>")?;
                    write_page(page, out)?;
                    writeln!(out, "</details>")?;
                }
            }
            "data" => write_json(&document.data, out)?,
            _ => write_json(&import_map(), out)?,
        }
    }
    Ok(())
}

/// Only `<` can end a script's element, or begin a comment in it.
fn write_json(value: &Value, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{}", value.to_string().replace('<', "\\u003c"))
}

/// With each module in a URL of its own, one file holds them all and needs no bundler.
fn import_map() -> Value {
    let entry = |(name, source): &(&str, &str)| {
        let source = source.replace('%', "%25").replace('#', "%23").replace('\n', "%0A");
        (format!("report/{name}.js"), format!("data:text/javascript;charset=utf-8,{source}"))
    };
    json!({ "imports": Value::from_iter(SCRIPTS.iter().map(entry)) })
}

fn write_page(page: &Page, out: &mut dyn Write) -> io::Result<()> {
    for block in page {
        match block {
            Block::Note(note) => {
                let class = if note.starts_with("Warning") { " class=\"warning\"" } else { "" };
                writeln!(
                    out,
                    "<p{class}>{}</p>",
                    escape(&shortened(note, 4 * MAX_TEXT_CHARACTERS))
                )?;
            }
            Block::Item(label, text) => {
                writeln!(
                    out,
                    "<p>{label} {}</p>",
                    escape(&shortened(text, 4 * MAX_TEXT_CHARACTERS))
                )?;
            }
            Block::Branch(depth, text) => {
                let text = shortened(text, 4 * MAX_TEXT_CHARACTERS);
                writeln!(out, "<p>{}{}</p>", "└&emsp;".repeat(*depth), escape(&text))?;
            }
            Block::Line(line) => {
                writeln!(
                    out,
                    "<p><code>{}</code></p>",
                    escape(&shortened(line, MAX_TEXT_CHARACTERS))
                )?;
            }
            Block::Table(table) if block.is_for_people() => write_table(table, out)?,
            _ => {}
        }
    }
    Ok(())
}

fn write_table(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    // The order of a tree's rows is its meaning.
    let is_tree = table.keyed().any(|column| column.key == "depth");
    let columns: Vec<_> =
        table.headed().map(|(heading, column)| (heading, column, is_numeric(column))).collect();
    let class = |is_numeric| if is_numeric { " class=\"n\"" } else { "" };
    write!(
        out,
        "<div class=\"scroll\" tabindex=\"0\"><table class=\"{}\" data-name=\"{}\"><thead><tr>",
        if is_tree { "tree" } else { "sortable" },
        table.key
    )?;
    for &(heading, _, is_numeric) in &columns {
        write!(out, "<th{}>{}</th>", class(is_numeric), escape(heading))?;
    }
    writeln!(out, "</tr></thead><tbody>")?;
    for row in 0..table.row_count {
        write!(out, "<tr>")?;
        for &(_, column, is_numeric) in &columns {
            let cell = &column.cells[row];
            let value = super::json::value(cell);
            let key =
                if value.is_number() { format!(" data-value=\"{value}\"") } else { String::new() };
            write!(out, "<td{}{key}>{}</td>", class(is_numeric), cell_html(cell))?;
        }
        writeln!(out, "</tr>")?;
    }
    writeln!(out, "</tbody></table></div>")
}

fn cell_html(cell: &Cell) -> String {
    match cell {
        Cell::Bar(share) => {
            format!("<span class=\"bar\"><i style=\"width:{:.1}%\"></i></span>", 100.0 * share)
        }
        Cell::Frames(frames) => {
            let omitted = frames.len().saturating_sub(MAX_FRAMES);
            let shown = frames[omitted..]
                .iter()
                .map(|frame| escape(&shortened(frame, MAX_FRAME_CHARACTERS)));
            let shown: Vec<String> =
                (omitted > 0).then(|| "…".to_owned()).into_iter().chain(shown).collect();
            format!("<code>{}</code>", shown.join(ARROW))
        }
        _ => escape(&shortened(&cell_text(cell), MAX_TEXT_CHARACTERS)),
    }
}
