//! The views of a critical path.

use std::io::Write;

use offtrace_format::Nanos;

use super::checks::{require_match, require_threads, require_wakeups};
use super::open::{Shows, outcome, window, with_analysis};
use super::results::Outcome;
use super::summary::diagnose;
use super::tables::Paged;
use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::scan::Scanner;
use crate::compute::findings::trigger;
use crate::compute::path::hosts::path_across_hosts;
use crate::compute::path::step::story;
use crate::compute::path::subject::{self, Scope, Subject};
use crate::compute::path::walk::{MAX_STEPS, Path};
use crate::compute::profiles::flame::of_lines;
use crate::compute::profiles::lines::lines;
use crate::compute::profiles::profile::Profile;
use crate::compute::profiles::quality::Quality;
use crate::compute::why::step::Vocabulary;
use crate::present::render::page::Block;
use crate::present::{views, warnings};
use crate::query::choices::{Format, Weight};
use crate::query::moment::Moment;
use crate::query::options::{Filter, Query};
use crate::query::path::CriticalPath;
use crate::source::index::Source;

/// A story has a row for each step that takes this fraction of the whole.
const STORY_ROWS: u64 = 25;

pub fn page(query: &Query, asked: &CriticalPath, format: Format) -> Paged {
    with_path(query, asked, |analysis, path, _, parts, mut outcome| {
        let is_for_people = format == Format::Table;
        let told = is_for_people
            .then(|| story(&path.steps, Nanos(path.subject.time.length().0 / STORY_ROWS)));
        if !is_for_people && path.steps.iter().any(|step| step.count > 1) {
            outcome.warnings.push(format!(
                "the path has over {MAX_STEPS} steps, so the smallest are merged and named after their largest part; the sums are exact"
            ));
        }
        let mut page =
            views::path::page(analysis, path, told.as_ref().unwrap_or(&path.steps), is_for_people);
        page.extend(parts);
        Ok((page, outcome))
    })
}

pub fn stacks(
    query: &Query,
    asked: &CriticalPath,
    (weight, is_drawn): (Weight, bool),
    out: &mut dyn Write,
) -> Result<Outcome, Error> {
    with_path(query, asked, |analysis, path, profile, _, mut outcome| {
        let lines = lines(profile, weight, false);
        require_match(analysis, !lines.is_empty())?;
        if !is_drawn {
            views::stacks::folded(analysis, &lines, weight, out)?;
        } else if lines.is_empty() {
            return Err(Error::NotRecorded(
                "the path has no such time to draw; leave out --weight",
            ));
        } else {
            let (graph, title) =
                (of_lines(analysis, &lines), views::path::heading(analysis, path.subject));
            outcome.warnings.extend(warnings::of_merging(&graph));
            views::stacks::flamegraph(analysis, &graph, (weight, false), Some(title), out)?;
        }
        Ok(outcome)
    })
}

fn with_path<T>(
    query: &Query,
    asked: &CriticalPath,
    view: impl FnOnce(&Analysis, &Path, &Profile, Vec<Block>, Outcome) -> Result<T, Error>,
) -> Result<T, Error> {
    with_analysis(query, Shows::CAUSES, |analysis, source| {
        require_threads(analysis)?;
        require_wakeups(analysis)?;
        let vocabulary = Vocabulary::new(analysis);
        let context = &Context::new(analysis, &vocabulary);
        let mut parts = Vec::new();
        let (subject, warning) = match asked {
            &CriticalPath::Span(id) => match subject::request(analysis, context, id)? {
                Some((subject, breakdown, directory)) => {
                    parts = views::parts::of_request(analysis, &directory, &breakdown);
                    (subject, None)
                }
                None => {
                    let cure = "the trace has no such span; `analyze spans` lists the slowest";
                    (subject::span(analysis, id).ok_or_else(|| Error::NoMatch(cure.into()))?, None)
                }
            },
            CriticalPath::At(at) => wait_at(analysis, context, source, at)?,
            CriticalPath::Auto => (default_subject(analysis, context)?, None),
        };
        let path = path_across_hosts(analysis, context, subject)?;
        let profile = path.profile(analysis);
        view(
            analysis,
            &path,
            &profile,
            parts,
            outcome(analysis, &Quality::of(analysis, &profile), warning),
        )
    })
}

fn wait_at(
    analysis: &Analysis,
    context: &Context,
    source: &Source,
    at: &Moment,
) -> Result<(Subject, Option<String>), Error> {
    let moment = window(&Filter { from: Some(at.clone()), ..Filter::default() }, source)?;
    let first = analysis.catalog.recordings.values().next().map(|first| first.header.start_unix);
    let found =
        subject::wait_at(analysis, context, moment.from_unix.or(first).unwrap_or_default())?;
    let cure = "no selected thread was waiting at that time; `analyze longest` lists waits with their starts";
    let warning =
        moment.assumed_zone.map(|zone| format!("--at names no zone, so {zone} was assumed"));
    Ok((found.ok_or_else(|| Error::NoMatch(cure.into()))?, warning))
}

fn default_subject(analysis: &Analysis, context: &Context) -> Result<Subject, Error> {
    let (catalog, filter, pools) =
        (analysis.catalog, analysis.filter, &Pools::new(analysis.catalog));
    let longest_lived = subject::longest_lived(analysis)
        .ok_or(Error::NotRecorded("the trace has no thread to follow"))?;
    if let Some(only) = subject::only_thread(analysis) {
        return Ok(only);
    } else if let Some(fired) =
        trigger::fired(analysis, context, pools)?.filter(|_| !filter.has_window())
    {
        return Ok(fired.subject);
    } else if let Some(command) = subject::command(analysis).filter(|it| !it.time.is_empty()) {
        return Ok(command);
    }
    let Diagnosis { findings, extremes, .. } =
        diagnose(analysis, &Scanner::new(analysis, context, pools)?)?;
    let longest = extremes
        .stall
        .or(extremes.wait)
        .map(|it| (it.thread, Interval { start: it.start, end: it.end }));
    Ok(match findings.first().map(|worst| (worst.longest.thread, worst.longest.time)).or(longest) {
        Some((thread, time)) if !filter.has_window() => {
            let is_request = findings.first().is_some_and(|worst| worst.requests.is_some());
            Subject {
                scope: if is_request { Scope::Span } else { Scope::WorstStall },
                thread,
                time,
            }
        }
        worst => worst.map_or(longest_lived, |(thread, _)| subject::thread(catalog, thread)),
    })
}
