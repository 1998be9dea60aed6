//! A folder of dumps as partitioned tables. One recording of one trace is in memory at a time.

use std::io::Write;
use std::path::Path;

use offtrace_format::{Nanos, printable};

use super::checks::require_threads;
use super::open::{Opened, Shows};
use super::results::Outcome;
use crate::base::error::{Error, path_text};
use crate::base::words::counted;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::spans::find::SpanFinder;
use crate::compute::why::step::Vocabulary;
use crate::present::export::fleet::dataset::{Dataset, Table};
use crate::present::export::fleet::entry::{DumpEntry, DumpName};
use crate::present::export::fleet::overlap::without;
use crate::present::export::fleet::{settings, tables};
use crate::present::export::parquet;
use crate::query::options::{Input, Query};
use crate::source::index::Source;
use crate::source::stream;

#[derive(Default)]
struct Counts {
    added: usize,
    known: usize,
    skipped: usize,
}

struct Exporter<'a> {
    query: &'a Query,
    settings: String,
    dataset: Dataset,
    outcome: Outcome,
}

pub fn write(query: &Query, folder: &Path, out: &mut dyn Write) -> Result<Outcome, Error> {
    if query.filter.has_window() {
        let cure = "the tables hold whole traces, so that a later run can tell what is new; leave out --from and --until";
        return Err(Error::Usage(cure.into()));
    }
    let (inputs, dataset) = (traces(&query.inputs, folder)?, Dataset::open(folder)?);
    let (outcome, mut counts) =
        (Outcome { is_whole: true, ..Outcome::default() }, Counts::default());
    let mut exporter = Exporter { query, settings: settings::of(query), dataset, outcome };
    for input in &inputs {
        match exporter.add_trace(input) {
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
                exporter.warn(&format!("skipped: {named}"));
                // A host that does not run the program in question has lost nothing.
                exporter.outcome.is_whole &= matches!(error, Error::NoMatch(_));
                counts.skipped += 1;
            }
        }
    }
    let (Counts { added, known, skipped }, outcome) = (counts, exporter.outcome);
    if added + known == 0 {
        let first = outcome.warnings.first().map(|it| format!(" ({it})")).unwrap_or_default();
        return Err(Error::NoMatch(format!(
            "none of the inputs is a trace that can be exported{first}"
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
    let (mut found, own_folders) = (Vec::new(), Dataset::own_folders(output));
    for input in inputs {
        let folder = match input {
            Input::Path(folder) if folder.is_dir() => folder,
            _ => {
                found.push(input.clone());
                continue;
            }
        };
        let is_output = |entry: &walkdir::DirEntry| {
            own_folders
                .iter()
                .any(|own| same_file::is_same_file(entry.path(), own).unwrap_or(false))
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

impl Exporter<'_> {
    /// Returns whether any of it was new.
    fn add_trace(&mut self, input: &Input) -> Result<bool, Error> {
        let (trace, source) = (name(input), Source::open(std::slice::from_ref(input))?);
        let (mut is_whole, mut added) = (source.flaws.are_complete(), Vec::new());
        for source in source.by_recording() {
            let Some(index) = source.recordings.values().next() else { continue };
            let name = DumpName::new(index.header.recording, index.interval());
            // Only reading tells whether a copy is better than one that was damaged.
            if let Some(known) = self.exported(&name)?.filter(|known| !known.is_damaged) {
                is_whole &= known.is_whole;
                added.push(false);
                continue;
            }
            let Opened { model, mut symbolizer, .. } =
                Opened::of(source, self.query, Shows::CAUSES)?;
            let side = (&model, symbolizer.of(&model.dictionary));
            is_whole &= model.is_whole();
            added.extend(
                self.add_recording(&Analysis::new(&self.query.filter, side, &[side])?, &trace)?,
            );
        }
        if added.is_empty() {
            return Err(Error::NotRecorded(
                "the trace ends before any recorded time; copy it from the host again",
            ));
        } else if !is_whole {
            self.outcome.is_whole = false;
            self.warn(&format!("{trace} is cut or damaged, or lost time; see `analyze info`"));
        }
        Ok(added.contains(&true))
    }

    /// Fails if its rows are not those that are now asked for.
    fn exported(&self, name: &DumpName) -> Result<Option<DumpEntry>, Error> {
        match self.dataset.exported(name)? {
            Some(known) if known.settings != self.settings => Err(Error::ExportedOtherwise {
                settings: printable(&known.settings).into_owned(),
                file: known.file_name(),
            }),
            known => Ok(known),
        }
    }

    /// Returns whether any of it was new, unless it holds no time.
    fn add_recording(&mut self, analysis: &Analysis, trace: &str) -> Result<Option<bool>, Error> {
        let (model, mut recordings) = (analysis.model, analysis.catalog.recordings.values());
        let Some(recording) = recordings.find(|it| !it.analyzed().is_empty()) else {
            return Ok(None);
        };
        require_threads(analysis)?;
        let name = DumpName::new(recording.header.recording, recording.analyzed());
        let is_damaged = !model.flaws.are_complete() || model.counts.gap > Nanos::ZERO;
        let neighbours = self.dataset.neighbours(&name)?;
        if self.exported(&name)?.is_some_and(|known| is_damaged || !known.is_damaged)
            || without(name.time(), neighbours.fixed.clone()).is_empty()
        {
            return Ok(Some(false));
        }
        let is_otherwise =
            |it: &&DumpEntry| it.settings != self.settings && self.dataset.has_files(it);
        if let Some(other) = neighbours.dumps.iter().find(is_otherwise) {
            self.warn(&format!(
                "{trace} shares time with {}, which was exported with {}; that time is in the tables only once",
                other.trace, other.settings
            ));
        }

        let (vocabulary, pools) = (Vocabulary::new(analysis), &Pools::new(analysis.catalog));
        let context = &Context::new(analysis, &vocabulary);
        let dump = DumpEntry {
            name,
            host: recording.header.host.to_utf8(),
            trace: trace.to_owned(),
            labels: parquet::labels(recording),
            start_unix: recording.header.start_unix,
            settings: self.settings.clone(),
            is_damaged,
            is_whole: model.is_whole(),
            findings: tables::finding_entries(
                analysis,
                pools,
                &diagnose(analysis, context, pools)?,
            ),
        };
        let (finder, times) =
            (SpanFinder::new(analysis, context, pools, None)?, neighbours.own_times(&dump));
        self.dataset.add(&dump, |table, out| match table {
            Table::Waits => parquet::write_within(analysis, &times, out),
            Table::Spans => tables::spans(analysis, &finder, trace, &times, out),
            Table::Findings => Ok(tables::findings(&dump, &neighbours, out)?),
        })?;
        Ok(Some(!times.is_empty()))
    }

    fn warn(&mut self, warning: &str) {
        self.outcome.warnings.push(printable(warning).into_owned());
    }
}

/// The findings of the summary, each with its stalls.
fn diagnose(analysis: &Analysis, context: &Context, pools: &Pools) -> Result<Diagnosis, Error> {
    let mut scanner = Scanner::new(analysis, context, pools)?;
    scanner.keeps_stalls = true;
    Diagnosis::new(analysis, &scanner, (analysis.reduce(&scanner)?, Default::default()))
}
