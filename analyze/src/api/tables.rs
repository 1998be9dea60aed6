//! The views that are pages of tables.

use std::io::{self, Write};

use super::checks::{require_match, require_threads, require_wakeups};
use super::open::{Shows, outcome, with_analysis};
use super::results::Outcome;
use crate::base::error::Error;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::profile::{Grouping, Profile, profile};
use crate::compute::profiles::quality::Quality;
use crate::compute::profiles::top;
use crate::compute::tables::histogram::HistogramReducer;
use crate::compute::tables::longest::LongestReducer;
use crate::compute::tables::processes;
use crate::compute::tables::programs::programs;
use crate::compute::tables::threads::{ThreadWaits, ThreadsReducer};
use crate::compute::why::chains::ChainsReducer;
use crate::compute::why::step::Vocabulary;
use crate::model::build::build;
use crate::model::store::Scope;
use crate::present::render::page::{Block, Page};
use crate::present::render::{csv, json, text};
use crate::present::{views, warnings};
use crate::query::choices::{By, Format, Weight};
use crate::query::options::Query;
use crate::source::window::Window;

pub type Paged = Result<(Vec<Block>, Outcome), Error>;

pub fn write(page: &Page, format: Format, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Table => text::write(page, out),
        Format::Json => json::write(page, out),
        Format::Csv => csv::write(page, out),
    }
}

/// Fails if the filters leave no wait.
pub fn matching_profile(analysis: &Analysis, grouping: Grouping) -> Result<Profile, Error> {
    let profile = profile(analysis, grouping, None)?;
    require_match(analysis, profile.waits().next().is_some())?;
    Ok(profile)
}

pub fn top(query: &Query, by: By, weight: Weight, limit: usize) -> Paged {
    if by.is_about_waits() && matches!(weight, Weight::OnCpu | Weight::Wall) {
        return Err(Error::Usage(format!("running time has no {}; leave out --weight", by.noun())));
    }
    if by == By::Program {
        return top_programs(query, weight, limit);
    }
    with_analysis(
        query,
        Shows { wakers: matches!(by, By::Waker | By::Holder), ..Shows::default() },
        |analysis, _| {
            let profile = top::profile_for(analysis, by)?;
            require_match(analysis, profile.rows().any(|(key, _)| key.activity.has(weight)))?;
            if by == By::Waker {
                require_wakeups(analysis)?;
            }
            if by == By::Peer && analysis.catalog.sockets.is_empty() {
                return Err(Error::NotRecorded(
                    "the trace names no socket's ends; `analyze top --by object` shows what was waited on",
                ));
            }
            let has_frames = matches!(by, By::Stack | By::Function);
            let unsampled = warnings::of_weight(analysis.model, weight).filter(|_| has_frames);
            let page = views::top::page(analysis, &top::top(analysis, &profile, by, weight, limit));
            Ok((page, outcome(analysis, &Quality::of(analysis, &profile), unsampled)))
        },
    )
}

fn top_programs(query: &Query, weight: Weight, limit: usize) -> Paged {
    check_programs(query, weight)?;
    with_analysis(query, Shows::default(), |analysis, _| {
        require_threads(analysis)?;
        let page =
            views::programs::top_page(&programs(analysis), analysis.catalog.duration(), limit);
        Ok((page, outcome(analysis, &Quality::for_filters(analysis)?, None)))
    })
}

pub fn check_programs(query: &Query, weight: Weight) -> Result<(), Error> {
    let is_fitting =
        matches!(weight, Weight::OffCpu | Weight::Wall) && !query.filter.selects_waits();
    let cure = "--by program sums wall-clock time; leave out --weight, and the filters on waits and stacks";
    is_fitting.then_some(()).ok_or(Error::Usage(cure.into()))
}

pub fn longest(query: &Query, limit: usize) -> Paged {
    with_analysis(query, Shows::WAKERS, |analysis, _| {
        let quality = Quality::of(analysis, &matching_profile(analysis, Grouping::Recording)?);
        let longest = analysis.reduce(&LongestReducer::new(analysis, limit))?;
        Ok((views::longest::page(analysis, &longest), outcome(analysis, &quality, None)))
    })
}

pub fn threads(query: &Query) -> Paged {
    with_analysis(query, Shows::default(), |analysis, _| {
        let (waits, outcome) = thread_waits(analysis)?;
        Ok((views::threads::page(analysis, &waits, usize::MAX), outcome))
    })
}

pub fn processes(query: &Query) -> Paged {
    with_analysis(query, Shows::default(), |analysis, _| {
        let (waits, outcome) = thread_waits(analysis)?;
        Ok((views::processes::full_page(analysis, processes::tree(analysis), &waits), outcome))
    })
}

pub fn thread_waits(analysis: &Analysis) -> Result<(ThreadWaits, Outcome), Error> {
    require_threads(analysis)?;
    let waits = analysis.reduce(&ThreadsReducer::new(analysis))?;
    // The four parts are worth showing even then.
    let is_empty = waits.is_empty() && analysis.filter.selects_waits();
    let warning = is_empty.then(|| "no wait matches the filters".into());
    Ok((waits, outcome(analysis, &Quality::for_filters(analysis)?, warning)))
}

pub fn histogram(query: &Query) -> Paged {
    with_analysis(query, Shows::default(), |analysis, _| {
        let histogram = analysis.reduce(&HistogramReducer(&analysis.selection))?;
        require_match(analysis, histogram.waits.count() > 0)?;
        let outcome = outcome(analysis, &Quality::for_filters(analysis)?, None);
        Ok((views::histogram::page(analysis, &histogram), outcome))
    })
}

pub fn why(query: &Query, format: Format) -> Paged {
    with_analysis(query, Shows::WAKERS, |analysis, _| {
        let profile = matching_profile(analysis, Grouping::Recording)?;
        require_wakeups(analysis)?;
        let vocabulary = Vocabulary::new(analysis);
        let chains = ChainsReducer::new(analysis, &vocabulary, &profile);
        let why = chains.why(&analysis.reduce(&chains)?);
        require_match(analysis, !why.heads.is_empty())?;
        let page = views::why::page(analysis, &vocabulary, &why, format != Format::Table);
        Ok((page, outcome(analysis, &Quality::of(analysis, &profile), None)))
    })
}

pub fn info(query: &Query) -> Paged {
    with_analysis(query, Shows::default(), |analysis, source| {
        require_threads(analysis)?;
        let quality = Quality::of(analysis, &profile(analysis, Grouping::Recording, None)?);
        let everything = || Scope { window: Window::default(), ..analysis.model.scope.clone() };
        let whole = query.filter.has_window().then(|| build(source, everything(), &query.progress));
        let whole = whole.transpose()?;
        let page =
            views::info::page(analysis, &quality, whole.as_ref().unwrap_or(analysis.model), source);
        let mut outcome = outcome(analysis, &quality, None);
        if let Some(whole) = whole.filter(|whole| !whole.flaws.are_complete()) {
            // Damage outside the window shows only here.
            let unsaid = warnings::of_files(&whole.flaws).into_iter();
            outcome
                .warnings
                .extend(Vec::from_iter(unsaid.filter(|new| !outcome.warnings.contains(new))));
            outcome.is_whole = false;
        }
        Ok((page, outcome))
    })
}
