//! The summary, and the findings that it opens with.

use super::checks::require_match;
use super::open::{Shows, outcome, with_analysis};
use super::tables::Paged;
use crate::base::error::Error;
use crate::compute::analysis::Analysis;
use crate::compute::causes::context::Context;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::longest::ExtremesReducer;
use crate::compute::path::jobs::jobs;
use crate::compute::pools::Pools;
use crate::compute::profile::{Grouping, profile};
use crate::compute::quality::Quality;
use crate::compute::summary::Summary;
use crate::compute::why::step::Vocabulary;
use crate::present::views::findings::evidence::inputs_text;
use crate::present::views::summary::SummaryView;
use crate::query::options::Query;

pub fn summary(query: &Query) -> Paged {
    with_analysis(query, Shows::CAUSES, |analysis, _| {
        let profile = profile(analysis, Grouping::Thread, None)?;
        require_match(analysis, profile.waits().next().is_some() || !query.filter.selects_waits())?;
        let (vocabulary, pools) = (&Vocabulary::new(analysis), &Pools::new(analysis.catalog));
        let outline = Summary::outline(analysis, vocabulary, pools, &profile);
        let quality = Quality::of(analysis, &profile);
        // With many threads it is as large as the segments that are loaded next.
        drop(profile);
        let context = &Context::new(analysis, vocabulary);
        let summary =
            &outline.complete(diagnose(analysis, context, pools)?, jobs(analysis, context)?);
        let (outcome, inputs) = (outcome(analysis, &quality, None), &inputs_text(&query.inputs));
        let view = SummaryView { analysis, vocabulary, pools, summary, inputs };
        Ok((view.page(&outcome.warnings), outcome))
    })
}

pub fn diagnose(analysis: &Analysis, context: &Context, pools: &Pools) -> Result<Diagnosis, Error> {
    let scanner = Scanner::new(analysis, context, pools)?;
    Diagnosis::new(
        analysis,
        &scanner,
        analysis.reduce(&(&scanner, &ExtremesReducer::new(analysis)))?,
    )
}
