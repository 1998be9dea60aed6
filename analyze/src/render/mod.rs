//! The last stage: bytes. Text from a trace is made harmless here, in each format's own way.

mod csv;
pub mod flamegraph;
pub mod folded;
pub mod html;
mod json;
pub mod markup;
mod page;
mod text;

use std::io::{self, Write};

pub use page::{Block, Cell, Page, TableOf, counted, grouped, percent, share, shortened};

/// How a table is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Format {
    /// Aligned text, in human units
    #[default]
    Table,
    /// JSON, in nanoseconds
    Json,
    /// CSV with a header line, in nanoseconds
    Csv,
}

pub fn write_page(page: &Page, format: Format, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Table => text::write(page, out),
        Format::Json => json::write(page, out),
        Format::Csv => csv::write(page, out),
    }
}
