//! A folder of dumps as partitioned tables. One recording of one trace is in memory at a time.

use std::io::Write;
use std::path::Path;

use offtrace_format::{Nanos, printable};

use super::open::{Opened, Shows};
use super::results::Outcome;
use super::summary::diagnose;
use crate::base::error::{Error, path_text};
use crate::base::interval::Interval;
use crate::base::words::counted;
use crate::compute::analysis::Analysis;
use crate::compute::causes::context::Context;
use crate::compute::pools::Pools;
use crate::compute::spans::find::SpanFinder;
use crate::compute::why::step::Vocabulary;
use crate::present::export::fleet::dataset::{Dataset, Piece, Table};
use crate::present::export::fleet::tables;
use crate::present::export::parquet;
use crate::query::options::{Input, Query};
use crate::source::index::{RecordingIndex, Source};
use crate::source::stream;

#[derive(Default)]
struct Counts {
    added: usize,
    known: usize,
    skipped: usize,
}

pub fn write(query: &Query, folder: &Path, out: &mut dyn Write) -> Result<Outcome, Error> {
    if query.filter.has_window() {
        let cure = "the tables hold whole traces, so that a later run can tell what is new; leave out --from and --until";
        return Err(Error::Usage(cure.into()));
    }
    let (inputs, mut dataset) = (traces(&query.inputs, folder)?, Dataset::open(folder)?);
    let (mut outcome, mut counts) =
        (Outcome { is_whole: true, ..Outcome::default() }, Counts::default());
    for input in &inputs {
        match add_trace(query, input, &mut dataset, &mut outcome) {
            Ok(true) => counts.added += 1,
            Ok(false) => counts.known += 1,
            Err(
                error @ (Error::Write(_)
                | Error::Usage(_)
                | Error::NoFolder(_)
                | Error::TemporaryFolder { .. }),
            ) => {
                return Err(error);
            }
            Err(error) if inputs.len() == 1 => return Err(error),
            Err(error) => {
                let (cause, name) = (error.to_string(), name(input));
                let named = if cause.contains(&name) { cause } else { format!("{name}: {cause}") };
                outcome.warnings.push(printable(&format!("skipped: {named}")).into_owned());
                (outcome.is_whole, counts.skipped) = (false, counts.skipped + 1);
            }
        }
    }
    let Counts { added, known, skipped } = counts;
    if added + known == 0 {
        let first = outcome.warnings.first().map(|it| format!(" ({it})")).unwrap_or_default();
        return Err(Error::NoMatch(format!(
            "none of the inputs is a trace that can be read{first}"
        )));
    }
    writeln!(out, "{} added, {known} there already, {skipped} skipped", counted(added, "trace"))?;
    Ok(outcome)
}

fn name(input: &Input) -> String {
    match input {
        Input::Path(path) => path_text(path).to_utf8(),
        Input::Stdin => "-".into(),
    }
}

/// Folders are searched to any depth, since each host tends to have its own.
fn traces(inputs: &[Input], output: &Path) -> Result<Vec<Input>, Error> {
    let mut found = Vec::new();
    for input in inputs {
        let folder = match input {
            Input::Path(folder) if folder.is_dir() => folder,
            _ => {
                found.push(input.clone());
                continue;
            }
        };
        let is_output = |entry: &walkdir::DirEntry| {
            Table::ALL.iter().any(|table| {
                same_file::is_same_file(entry.path(), output.join(table.name())).unwrap_or(false)
            })
        };
        let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.file_type().is_dir() && !is_output(entry)) {
            let entry = entry.map_err(|error| Error::Open {
                path: path_text(error.path().unwrap_or(folder)),
                source: error.into(),
            })?;
            found.extend(stream::list(entry.path())?);
        }
    }
    Ok(found)
}

/// Returns whether any of it was new.
fn add_trace(
    query: &Query,
    input: &Input,
    dataset: &mut Dataset,
    outcome: &mut Outcome,
) -> Result<bool, Error> {
    let (name, mut is_new) = (name(input), false);
    for source in Source::open(std::slice::from_ref(input))?.by_recording() {
        let is_known = |it: &RecordingIndex| dataset.missing(&it.header, it.interval()).is_empty();
        if source.recordings.values().all(is_known) {
            continue;
        }
        let Opened { model, mut symbolizer, .. } = Opened::of(source, query, Shows::CAUSES)?;
        let side = (&model, symbolizer.of(&model.dictionary));
        if !model.is_whole() {
            outcome.is_whole = false;
            let warning = format!("{name} is cut or damaged, or lost time; see `analyze info`");
            outcome.warnings.push(printable(&warning).into_owned());
        }
        is_new |= add_recording(&Analysis::new(&query.filter, side, &[side])?, &name, dataset)?;
    }
    Ok(is_new)
}

fn add_recording(analysis: &Analysis, trace: &str, dataset: &mut Dataset) -> Result<bool, Error> {
    let (vocabulary, pools) = (Vocabulary::new(analysis), &Pools::new(analysis.catalog));
    let context = &Context::new(analysis, &vocabulary);
    let (finder, diagnosis) =
        (SpanFinder::new(analysis, context, pools, None)?, diagnose(analysis, context, pools)?);
    let mut is_new = false;
    for recording in analysis.catalog.recordings.values() {
        let missing = dataset.missing(&recording.header, recording.analyzed());
        for &time in &missing {
            let piece = Piece { header: &recording.header, time };
            // What ends at a border belongs to the piece before it.
            let ends = Interval { start: time.start + Nanos(1), end: time.end + Nanos(1) };
            // The trace that the next piece came from began inside such a span, and did not see it.
            let is_left_over = |span: Interval| {
                time.contains(span.start)
                    && !missing.iter().any(|it| it.contains(span.end - Nanos(1)))
            };
            let is_new_span = |span: Interval| ends.contains(span.end) || is_left_over(span);
            dataset.add(piece, |table, out| match table {
                Table::Waits => parquet::write_within(analysis, time, out),
                Table::Spans => tables::spans(analysis, &finder, (trace, is_new_span), out),
                Table::Findings => {
                    tables::findings(analysis, pools, &diagnosis, (trace, ends), out)
                }
            })?;
            is_new = true;
        }
    }
    Ok(is_new)
}
