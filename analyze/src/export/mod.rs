//! Other programs' formats.

mod parquet;
mod perfetto;
mod perfview;
mod pprof;

use std::io::Write;
use std::path::PathBuf;

use crate::analysis::Analysis;
use crate::input::Repeatable;
use crate::{Error, Outcome, Query, Weight};

/// A format that another program reads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Export {
    /// PerfView's stack files, one or two for each process name, in this folder. The files' names
    /// are the result.
    Perfview(PathBuf),
    /// A gzipped profile for pprof, of this weight.
    Pprof(Weight),
    /// A timeline for ui.perfetto.dev.
    Perfetto,
    /// One row for each wait.
    Parquet,
}

pub fn write(query: &Query, export: &Export, out: &mut dyn Write) -> Result<Outcome, Error> {
    match export {
        Export::Perfview(folder) => perfview::write(query, folder, out),
        Export::Pprof(weight) => pprof::write(query, *weight, out),
        Export::Perfetto => with_names(query, |query, known| perfetto::write(query, known, out)),
        Export::Parquet => with_names(query, |query, known| parquet::write(query, known, out)),
    }
}

/// Streams single waits in a second pass, after a first one has learned the threads' last names.
fn with_names(
    query: &Query,
    stream: impl FnOnce(&Query, &Analysis) -> Result<(), Error>,
) -> Result<Outcome, Error> {
    let repeatable = Repeatable::new(query)?;
    let (known, table, outcome) = crate::view::analyze_threads(&repeatable.query)?;
    known.require_match(known.census.selected().any(|(at, _)| table.stats(at).sum.count > 0))?;
    stream(&repeatable.query, &known)?;
    Ok(outcome)
}
