//! `report`: the other views on one page, from one reading of the segments.

use std::io::Write;

use serde_json::json;

use super::open::{Shows, outcome, with_analysis};
use super::results::Outcome;
use super::tables::matching_profile;
use crate::base::error::Error;
use crate::compute::causes::context::Context;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::histogram::HistogramReducer;
use crate::compute::lines::lines;
use crate::compute::longest::{ExtremesReducer, LongestReducer};
use crate::compute::path::jobs::jobs;
use crate::compute::pools::Pools;
use crate::compute::profile::Grouping;
use crate::compute::quality::Quality;
use crate::compute::summary::Summary;
use crate::compute::threads::ThreadsReducer;
use crate::compute::timeline::TimelineReducer;
use crate::compute::why::chains::ChainsReducer;
use crate::compute::why::step::Vocabulary;
use crate::compute::{flame, processes, top};
use crate::present::phrases::subject;
use crate::present::render::html::{self, Content};
use crate::present::views::summary::SummaryView;
use crate::present::{views, warnings};
use crate::query::choices::{By, Weight};
use crate::query::options::Query;

const MAX_ROWS: usize = 50;
const MAX_THREAD_ROWS: usize = 500;

pub fn write(query: &Query, weight: Weight, out: &mut dyn Write) -> Result<Outcome, Error> {
    with_analysis(query, Shows::EVERYTHING, |analysis, _| {
        let profile = matching_profile(analysis, Grouping::Thread)?;
        let vocabulary = Vocabulary::new(analysis);
        let (pools, context) =
            (&Pools::new(analysis.catalog), &Context::new(analysis, &vocabulary));
        let outline = Summary::outline(analysis, &vocabulary, pools, &profile);
        let (chains, scanner) = (
            ChainsReducer::new(analysis, &vocabulary, &profile),
            Scanner::new(analysis, context, pools)?,
        );
        let timeline = TimelineReducer::new(analysis, &profile);
        let ((((followed, seen), extremes), (longest, waits)), (histogram, cells)) = analysis
            .reduce(&(
                &(
                    &(&(&chains, &scanner), &ExtremesReducer::new(analysis)),
                    &(&LongestReducer::new(analysis, MAX_ROWS), &ThreadsReducer::new(analysis)),
                ),
                &(&HistogramReducer(&analysis.selection), &timeline),
            ))?;
        let diagnosis = Diagnosis::new(analysis, &scanner, (seen, extremes))?;
        let summary = &outline.complete(diagnosis, jobs(analysis, context)?);
        // The page may go to others, who have no use for this machine's paths.
        let summary =
            SummaryView { analysis, vocabulary: &vocabulary, pools, summary, inputs: "TRACE" };
        let graph = flame::of_lines(analysis, &lines(&profile, weight.of_time(), false));
        let more = warnings::of_weight(analysis.model, weight)
            .into_iter()
            .chain(warnings::of_merging(&graph));
        let outcome = outcome(analysis, &Quality::of(analysis, &profile), more);

        let top =
            |by| views::top::page(analysis, &top::top(analysis, &profile, by, weight, MAX_ROWS));
        let tree = processes::tree(analysis);
        let sections = [
            ("Summary", summary.body(&outcome.warnings).into()),
            ("Flame graph", Content::Flame),
            ("Timeline", Content::Timeline),
            ("Why", views::why::page(analysis, &vocabulary, &chains.why(&followed), false).into()),
            ("Stacks", top(By::Stack).into()),
            ("Functions", top(By::Function).into()),
            ("Longest waits", views::longest::page(analysis, &longest).into()),
            ("Threads", views::threads::page(analysis, &waits, MAX_THREAD_ROWS).into()),
            ("Processes", views::processes::page(analysis, tree, &waits, MAX_THREAD_ROWS).into()),
            ("Histogram", views::histogram::page(analysis, &histogram).into()),
        ];
        let data = json!({
            "flame": views::report::flame(&graph, weight.of_time()),
            "timeline": views::report::timeline(analysis, &timeline, &cells),
        });
        html::write(&subject(analysis.catalog), &sections, &data, out)?;
        Ok(outcome)
    })
}
