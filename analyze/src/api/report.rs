//! `report`: the findings, a timeline to explore, and the other views on one page.

use std::io::Write;

use super::open::{Shows, outcome, with_analysis};
use super::results::Outcome;
use super::tables::matching_profile;
use crate::base::error::Error;
use crate::compute::causes::context::Context;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::histogram::HistogramReducer;
use crate::compute::longest::ExtremesReducer;
use crate::compute::path::jobs::jobs;
use crate::compute::pools::Pools;
use crate::compute::processes;
use crate::compute::profile::Grouping;
use crate::compute::quality::Quality;
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::groups::groups;
use crate::compute::summary::Summary;
use crate::compute::threads::ThreadsReducer;
use crate::compute::timeline::whole::Timeline;
use crate::compute::why::chains::ChainsReducer;
use crate::compute::why::step::Vocabulary;
use crate::present::phrases::subject;
use crate::present::render::html::{self, Document};
use crate::present::views::findings::evidence::inputs_text;
use crate::present::views::report::data::Report;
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
        let summary = &outline.complete(diagnosis, jobs(analysis, context)?);
        let finder = &SpanFinder::new(analysis, context, pools, None)?;
        let groups = groups(analysis, finder)?;
        let timeline = &Timeline::new(analysis, (context, profile), &summary.findings, &groups)?;

        let inputs = &inputs_text(&query.inputs);
        let summary = SummaryView { analysis, vocabulary, pools, summary, inputs };
        let findings = &summary.findings();
        let (data, merged) = Report { query, weight, profile, timeline, findings, finder }.json();
        let more = warnings::of_weight(analysis.model, weight).into_iter().chain(merged);
        let outcome = outcome(analysis, &Quality::of(analysis, profile), more);
        let tree = processes::tree(analysis);
        let document = Document {
            title: subject(analysis.catalog),
            above_findings: summary.trigger(),
            below_findings: summary
                .verdict()
                .into_iter()
                .chain(views::summary::warnings(&outcome.warnings))
                .collect(),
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
