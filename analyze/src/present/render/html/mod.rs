//! Writes the report: one page that needs no network and no other file.

use std::io::{self, Write};

use serde_json::Value;

use super::markup::escape;
use super::page::{Block, Cell, Page, Table};
use super::text::{ARROW, cell_text, is_numeric};
use crate::base::words::shortened;

/// These bound the page's size, whatever the names are.
const MAX_TEXT_CHARACTERS: usize = 300;
const MAX_FRAMES: usize = 64;
const MAX_FRAME_CHARACTERS: usize = 160;

pub enum Content {
    Page(Vec<Block>),
    /// A drawing, which the script makes from `data`.
    Flame,
    Timeline,
}

impl From<Vec<Block>> for Content {
    fn from(page: Vec<Block>) -> Self {
        Self::Page(page)
    }
}

pub fn write(
    title: &str,
    sections: &[(&str, Content)],
    data: &Value,
    out: &mut dyn Write,
) -> io::Result<()> {
    let policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";
    let title = escape(&shortened(title, MAX_TEXT_CHARACTERS));
    writeln!(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
    writeln!(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">")?;
    writeln!(out, "<meta name=\"viewport\" content=\"width=device-width\">")?;
    writeln!(
        out,
        "<title>offtrace: {title}</title>\n<style>\n{}</style>",
        include_str!("report.css")
    )?;
    write!(out, "<nav><b>offtrace</b>")?;
    for (number, (name, _)) in sections.iter().enumerate() {
        write!(out, "<a href=\"#section-{number}\">{name}</a>")?;
    }
    writeln!(out, "</nav>\n<h1>{title}</h1>")?;
    for (number, (name, content)) in sections.iter().enumerate() {
        writeln!(out, "<section id=\"section-{number}\"><h2>{name}</h2>")?;
        match content {
            Content::Page(page) => write_page(page, out)?,
            Content::Flame => write!(out, "{}", include_str!("flame.html"))?,
            Content::Timeline => write!(out, "{}", include_str!("timeline.html"))?,
        }
        writeln!(out, "</section>")?;
    }
    // Only `<` can end the element, or begin a comment in it.
    let data = data.to_string().replace('<', "\\u003c");
    writeln!(
        out,
        "<div id=\"tip\" hidden></div>\n<script id=\"data\" type=\"application/json\">{data}</script>"
    )?;
    writeln!(out, "<script>\n{}</script>\n</html>", include_str!("report.js"))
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
        "<div class=\"scroll\"><table class=\"{}\" data-name=\"{}\"><thead><tr>",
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
