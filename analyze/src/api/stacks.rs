//! The views that list or draw stacks, and the exports.

use std::io::Write;

use super::checks::{require_match, require_wakeups};
use super::fleet;
use super::open::{Shows, outcome, with_analysis};
use super::results::Outcome;
use super::tables::matching_profile;
use crate::base::error::Error;
use crate::base::limits;
use crate::base::words::{percent, share};
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::flame::of_lines;
use crate::compute::profiles::lines::{Line, lines};
use crate::compute::profiles::profile::{Facet, Grouping, profile};
use crate::compute::profiles::quality::Quality;
use crate::compute::requests::joins::Joins;
use crate::compute::requests::tracker::each_request;
use crate::compute::why::step::Vocabulary;
use crate::present::export::{firefox, parquet, perfetto, perfview, pprof, speedscope};
use crate::present::{views, warnings};
use crate::query::choices::{Export, Weight};
use crate::query::options::Query;

pub fn folded(
    query: &Query,
    weight: Weight,
    wakers: bool,
    out: &mut dyn Write,
) -> Result<Outcome, Error> {
    with_analysis(query, Shows { wakers, ..Shows::default() }, |analysis, _| {
        let (lines, mut outcome) = weighted_lines(analysis, Grouping::Recording, weight, wakers)?;
        outcome.warnings.extend(warnings::of_weight(analysis.model, weight));
        views::stacks::folded(analysis, &lines, weight, out)?;
        Ok(outcome)
    })
}

pub fn flamegraph(
    query: &Query,
    weight: Weight,
    wakers: bool,
    out: &mut dyn Write,
) -> Result<Outcome, Error> {
    with_analysis(query, Shows { wakers, ..Shows::default() }, |analysis, _| {
        let (lines, mut outcome) = weighted_lines(analysis, Grouping::Recording, weight, wakers)?;
        if lines.is_empty() {
            let cure = "the trace has no such time to draw; `analyze threads` shows what it has";
            return Err(Error::NotRecorded(cure));
        }
        let graph = of_lines(analysis, &lines);
        outcome.warnings.extend(warnings::of_weight(analysis.model, weight));
        outcome.warnings.extend(warnings::of_merging(&graph));
        views::stacks::flamegraph(analysis, &graph, (weight, wakers), None, out)?;
        Ok(outcome)
    })
}

pub fn export(query: &Query, export: &Export, out: &mut dyn Write) -> Result<Outcome, Error> {
    let shows = match export {
        Export::ParquetTables(folder) => return fleet::write(query, folder, out),
        Export::Perfetto => Shows::EVERYTHING,
        // Without the waits around them, runs would be most of a filtered profile.
        Export::Firefox if query.filter.selects_waits() => Shows::default(),
        Export::Firefox => Shows::SLICES,
        Export::Parquet => Shows::WAKERS,
        Export::Perfview(_) | Export::Pprof(_) | Export::Speedscope(_) => Shows::default(),
    };
    with_analysis(query, shows, |analysis, _| match export {
        Export::Perfview(folder) => {
            let (lines, outcome) = weighted_lines(analysis, Grouping::Thread, Weight::Wall, false)?;
            perfview::write(analysis, &lines, folder, out).map(|()| outcome)
        }
        &Export::Pprof(weight) => {
            let (lines, mut outcome) =
                weighted_lines(analysis, Grouping::Thread, weight.of_time(), false)?;
            outcome.warnings.extend(warnings::of_weight(analysis.model, weight));
            pprof::write(analysis, &lines, weight, &outcome.warnings, out).map(|()| outcome)
        }
        &Export::Speedscope(weight) => {
            let (lines, mut outcome) =
                weighted_lines(analysis, Grouping::Recording, weight, false)?;
            outcome.warnings.extend(warnings::of_weight(analysis.model, weight));
            speedscope::write(analysis, &lines, weight, out)?;
            Ok(outcome)
        }
        _ => {
            let profile = matching_profile(analysis, Grouping::Recording)?;
            let warning = match export {
                Export::Perfetto => perfetto::write(analysis, &joins(analysis)?, out)?,
                Export::Firefox => {
                    limits::check_for_firefox(profile.waits().map(|it| it.2.whole.count).sum())?;
                    firefox::write(analysis, out).map(|()| None)?
                }
                _ => parquet::write(analysis, out).map(|()| None)?,
            };
            Ok(outcome(analysis, &Quality::of(analysis, &profile), warning))
        }
    })
}

/// The calls from one recording into another.
fn joins(analysis: &Analysis) -> Result<Joins, Error> {
    let mut joins = Joins::default();
    if analysis.catalog.recordings.len() > 1 {
        let vocabulary = Vocabulary::new(analysis);
        each_request(analysis.model, &Context::new(analysis, &vocabulary), |request| {
            joins.add(request)
        })?;
    }
    Ok(joins)
}

fn weighted_lines(
    analysis: &Analysis,
    grouping: Grouping,
    weight: Weight,
    wakers: bool,
) -> Result<(Vec<Line>, Outcome), Error> {
    let profile = profile(analysis, grouping, wakers.then_some(Facet::Waker))?;
    let (lines, mut more) = (lines(&profile, weight, wakers), Vec::new());
    require_match(analysis, !lines.is_empty())?;
    if wakers {
        require_wakeups(analysis)?;
        let (sleeps, (unwoken, blocked)) = (analysis.sleeps(), profile.without_facet());
        if sleeps.woken < sleeps.ended && unwoken.0 > 0 {
            more.push(format!(
                "{} of the blocked time has no recorded wake-up",
                percent(share(unwoken, blocked))
            ));
        }
        if !analysis.catalog.any_recording_has("waker_stacks") {
            more.push("wakers have names but no stacks; record with --waker-stacks".into());
        }
    }
    Ok((lines, outcome(analysis, &Quality::of(analysis, &profile), more)))
}
