//! From a query to its analysis, and from there to the outcome.

use offtrace_format::{Nanos, printable};

use super::results::Outcome;
use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::selection;
use crate::compute::profiles::quality::Quality;
use crate::model::build::build;
use crate::model::store::{Model, Scope};
use crate::present::warnings;
use crate::query::options::{Filter, Query};
use crate::source::index::{RecordingIndex, Source};
use crate::source::window::Window;
use crate::stacks::classify::reasons::Reasons;
use crate::stacks::symbolize::symbolizer::Symbolizer;

/// What a view shows beyond waits and their stacks. Each costs time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shows {
    pub wakers: bool,
    pub requests: bool,
    /// The shortest run that it needs.
    pub runs: Option<Nanos>,
}

impl Shows {
    pub const WAKERS: Self = Self { wakers: true, requests: false, runs: None };
    pub const SPANS: Self = Self { requests: true, ..Self::WAKERS };
    /// Runs only tell who had a CPU, and the shortest add little to that.
    pub const CAUSES: Self = Self { runs: Some(Nanos(20_000)), ..Self::SPANS };
    pub const EVERYTHING: Self = Self { runs: Some(Nanos(1)), ..Self::SPANS };
    pub const SLICES: Self = Self { requests: false, ..Self::EVERYTHING };
}

/// What an [`Analysis`] borrows.
pub struct Opened {
    pub source: Source,
    pub model: Model,
    pub symbolizer: Symbolizer,
}

impl Opened {
    pub fn new(query: &Query, shows: Shows) -> Result<Self, Error> {
        Self::with(|| Source::open(&query.inputs), query, shows)
    }

    /// For another source than the query's inputs.
    pub fn of(source: Source, query: &Query, shows: Shows) -> Result<Self, Error> {
        Self::with(|| Ok(source), query, shows)
    }

    /// What is wrong with the query is found before any input is read.
    fn with(
        open: impl FnOnce() -> Result<Source, Error>,
        query: &Query,
        shows: Shows,
    ) -> Result<Self, Error> {
        let symbolizer = Symbolizer::new(query)?;
        let lengths = selection::check(&query.filter, &Reasons::new(&query.stacks.reason_rules))?;
        let source = open()?;
        let scope = Scope {
            window: window(&query.filter, &source)?,
            lengths,
            estimates: !query.stacks.no_estimate,
            wants_late_wakers: shows.wakers,
            wants_requests: shows.requests,
            min_run: shows.runs.unwrap_or(Nanos::MAX),
        };
        Ok(Self { model: build(&source, scope, &query.progress)?, source, symbolizer })
    }
}

pub fn with_analysis<T>(
    query: &Query,
    shows: Shows,
    view: impl FnOnce(&Analysis, &Source) -> Result<T, Error>,
) -> Result<T, Error> {
    let Opened { source, model, mut symbolizer } = Opened::new(query, shows)?;
    let side = (&model, symbolizer.of(&model.dictionary));
    view(&Analysis::new(&query.filter, side, &[side])?, &source)
}

/// `more` are the view's own warnings.
pub fn outcome(
    analysis: &Analysis,
    quality: &Quality,
    more: impl IntoIterator<Item = String>,
) -> Outcome {
    let warnings = warnings::common(analysis, quality).into_iter().chain(more);
    let warnings = warnings.map(|warning| printable(&warning).into_owned()).collect();
    Outcome { warnings, is_whole: analysis.model.is_whole(), verdict: None }
}

pub fn window(filter: &Filter, source: &Source) -> Result<Window, Error> {
    let by_wall_clock = |recording: &RecordingIndex| {
        let start = recording.header.start_unix;
        Interval { start, end: start + recording.interval().length() }
    };
    let recorded = || source.recordings.values().map(by_wall_clock);
    let all =
        recorded().reduce(|a, b| Interval { start: a.start.min(b.start), end: a.end.max(b.end) });
    Window::new(filter, recorded().next().unwrap_or_default().start, all.unwrap_or_default())
}
