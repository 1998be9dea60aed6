//! `spans`: what the slow requests do that the others do not.

use super::checks::require_threads;
use super::open::{Shows, outcome, with_analysis};
use super::tables::Paged;
use crate::base::error::Error;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::profiles::profile::{Grouping, profile};
use crate::compute::profiles::quality::Quality;
use crate::compute::spans::excess::excesses;
use crate::compute::spans::find::SpanFinder;
use crate::compute::spans::groups::groups;
use crate::compute::why::step::Vocabulary;
use crate::present::views::commands::Commands;
use crate::present::views::spans::{self as view, SpansView};
use crate::query::choices::Format;
use crate::query::options::Query;
use crate::query::pattern::Pattern;

pub fn page(query: &Query, name: Option<&Pattern>, format: Format) -> Paged {
    with_analysis(query, Shows::SPANS, |analysis, _| {
        require_threads(analysis)?;
        let (vocabulary, pools) = (Vocabulary::new(analysis), &Pools::new(analysis.catalog));
        let context = &Context::new(analysis, &vocabulary);
        let finder = &SpanFinder::new(analysis, context, pools, name)?;
        let groups = &groups(analysis, finder)?;
        if groups.is_empty() && (name.is_some() || query.filter.selects_threads()) {
            return Err(Error::NoMatch(view::no_match(finder)));
        }
        let is_for_people = format == Format::Table;
        let explained =
            if is_for_people { groups.len().min(view::MAX_EXPLAINED) } else { groups.len() };
        let excesses = &excesses(analysis, context, pools, &groups[..explained])?;
        let commands = Commands { query, catalog: analysis.catalog };
        let view = SpansView { analysis, pools, finder, groups, excesses, commands };
        Ok((view.page(is_for_people), outcome(analysis, &quality(analysis)?, view.warnings())))
    })
}

pub fn quality(analysis: &Analysis) -> Result<Quality, Error> {
    Ok(Quality::of(analysis, &profile(analysis, Grouping::Recording, None)?))
}
