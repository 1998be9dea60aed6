//! The summary, and the findings that it opens with.

use super::checks::require_match;
use super::open::{Shows, outcome, with_analysis};
use super::tables::Paged;
use crate::base::error::Error;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::path::jobs::jobs;
use crate::compute::profiles::profile::{Grouping, profile};
use crate::compute::profiles::quality::Quality;
use crate::compute::summary::Summary;
use crate::compute::tables::longest::ExtremesReducer;
use crate::compute::why::step::Vocabulary;
use crate::present::views::commands::Commands;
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
        let scanner = &Scanner::new(analysis, context, pools)?;
        let summary =
            &outline.complete(analysis, diagnose(analysis, scanner)?, jobs(analysis, context)?);
        let outcome = outcome(analysis, &quality, None);
        let commands = Commands { query, catalog: analysis.catalog };
        let view = SummaryView {
            analysis,
            vocabulary,
            pools,
            summary,
            services: &scanner.services,
            commands,
        };
        Ok((view.page(&outcome.warnings), outcome))
    })
}

pub fn diagnose(analysis: &Analysis, scanner: &Scanner) -> Result<Diagnosis, Error> {
    Diagnosis::new(analysis, scanner, analysis.reduce(&(scanner, &ExtremesReducer::new(analysis)))?)
}
