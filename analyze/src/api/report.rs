//! `report`: the findings, a timeline to explore, and the other views on one page.

use std::io::Write;

use super::open::{Shows, outcome, with_analysis};
use super::results::Outcome;
use super::tables::matching_profile;
use crate::base::error::Error;
use crate::compute::causes::context::Context;
use crate::compute::common::pools::Pools;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::path::jobs::jobs;
use crate::compute::profiles::profile::Grouping;
use crate::compute::profiles::quality::Quality;
use crate::compute::spans::excess::excesses;
use crate::compute::spans::find::SpanFinder;
use crate::compute::summary::Summary;
use crate::compute::tables::histogram::HistogramReducer;
use crate::compute::tables::longest::ExtremesReducer;
use crate::compute::tables::processes;
use crate::compute::tables::tasks::TaskReducer;
use crate::compute::tables::threads::ThreadsReducer;
use crate::compute::timeline::whole::Timeline;
use crate::compute::why::chains::ChainsReducer;
use crate::compute::why::step::Vocabulary;
use crate::present::phrases::subject;
use crate::present::render::html::{self, Document};
use crate::present::views::commands::Commands;
use crate::present::views::report::data::Report;
use crate::present::views::spans::{MAX_EXPLAINED, SpansView};
use crate::present::views::summary::SummaryView;
use crate::present::{views, warnings};
use crate::query::choices::Weight;
use crate::query::options::Query;

const MAX_THREAD_ROWS: usize = 500;

pub fn write(query: &Query, weight: Weight, out: &mut dyn Write) -> Result<Outcome, Error> {
    with_analysis(query, Shows::EVERYTHING, |analysis, _| {
        let profile = &matching_profile(analysis, Grouping::Thread)?;
        let vocabulary = &Vocabulary::new(analysis);
        let (pools, context) = (&Pools::new(analysis.catalog), &Context::new(analysis, vocabulary));
        let outline = Summary::outline(analysis, vocabulary, pools, profile);
        let chains = ChainsReducer::new(analysis, vocabulary, profile);
        let scanner = Scanner::new(analysis, context, pools)?;
        let (((followed, seen), extremes), (waits, histogram)) = analysis.reduce(&(
            &(&(&chains, &scanner), &ExtremesReducer::new(analysis)),
            &(&ThreadsReducer::new(analysis), &HistogramReducer(&analysis.selection)),
        ))?;
        let diagnosis = Diagnosis::new(analysis, &scanner, (seen, extremes))?;
        let summary = &outline.complete(analysis, diagnosis, jobs(analysis, context)?);
        let finder = &SpanFinder::new(analysis, context, pools, None)?;
        let timeline = &Timeline::new(analysis, (context, profile), &summary.findings, finder)?;

        let commands = Commands { query, catalog: analysis.catalog };
        let summary = SummaryView {
            analysis,
            vocabulary,
            pools,
            summary,
            services: &scanner.services,
            commands,
        };
        let findings = &summary.findings();
        let (data, merged) = Report { query, weight, profile, timeline, findings, finder }.json();
        let more = warnings::of_weight(analysis.model, weight).into_iter().chain(merged);
        let outcome = outcome(analysis, &Quality::of(analysis, profile), more);
        let (tree, groups) = (processes::tree(analysis), &timeline.groups);
        let excesses =
            &excesses(analysis, context, pools, &groups[..groups.len().min(MAX_EXPLAINED)])?;
        let spans = SpansView { analysis, pools, finder, groups, excesses, commands };
        let tasks = (analysis.model.counts.task_samples > 0)
            .then(|| analysis.reduce(&TaskReducer(analysis.catalog, &analysis.selection)))
            .transpose()?
            .filter(|tasks| !tasks.places.is_empty());
        let document = Document {
            title: subject(analysis.catalog),
            above_findings: summary.trigger(),
            below_findings: summary
                .verdict()
                .into_iter()
                .chain(views::summary::warnings(&outcome.warnings))
                .collect(),
            spans: spans.page(true),
            tasks: tasks
                .map(|tasks| views::tasks::page(analysis, &tasks, MAX_THREAD_ROWS))
                .unwrap_or_default(),
            appendices: vec![
                ("Time by reason", summary.overview()),
                ("Why", views::why::page(analysis, vocabulary, &chains.why(&followed), false)),
                ("Threads", views::threads::page(analysis, &waits, MAX_THREAD_ROWS)),
                ("Processes", views::processes::page(analysis, tree, &waits, MAX_THREAD_ROWS)),
                ("Histogram", views::histogram::page(analysis, &histogram)),
            ],
            data,
        };
        html::write(&document, out)?;
        Ok(outcome)
    })
}
