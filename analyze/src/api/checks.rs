//! Turns an empty result into an error that names its cause.

use std::collections::BTreeSet;

use offtrace_format::{Nanos, Text};

use crate::base::error::Error;
use crate::base::words::wall_clock;
use crate::compute::common::analysis::Analysis;

const MAX_NAMES_LISTED: usize = 8;

pub fn require_wakeups(analysis: &Analysis) -> Result<(), Error> {
    if analysis.has_wakeups() {
        return Ok(());
    }
    Err(Error::NotRecorded(match analysis.catalog.any_recording_has("imported") {
        true => "the trace has no wake-ups; give perf -a -e sched:sched_waking as well",
        false => "the trace has no wake-ups; record as root and without --no-wakeups",
    }))
}

/// Fails if the filters, and not the trace, are why there is no thread.
pub fn require_threads(analysis: &Analysis) -> Result<(), Error> {
    let (filter, catalog) = (analysis.filter, analysis.catalog);
    if analysis.threads().next().is_some() || !(filter.selects_threads() || filter.has_window()) {
        return Ok(());
    }
    let longest = catalog.recordings.values().max_by_key(|of| of.since_start(of.end));
    if let Some(longest) =
        longest.filter(|_| catalog.duration() == Nanos::ZERO && filter.has_window())
    {
        let (length, start) =
            (longest.since_start(longest.end), wall_clock(longest.header.start_unix, 3));
        let zone = analysis.model.scope.window.assumed_zone.as_ref();
        let assumed = zone.map(|zone| format!(", and {zone} was assumed")).unwrap_or_default();
        return Err(Error::NoMatch(format!(
            "--from and --until leave nothing: the recording is {length} long, from {start}{assumed}"
        )));
    }
    let names: BTreeSet<&Text> = catalog.threads.values().map(|thread| &thread.comm).collect();
    let listed: Vec<_> = names.iter().take(MAX_NAMES_LISTED).map(ToString::to_string).collect();
    let (more, listed) = (if names.len() > listed.len() { ", ..." } else { "" }, listed.join(", "));
    Err(Error::NoMatch(format!(
        "no thread matches the filters; `analyze threads` lists them all ({listed}{more})"
    )))
}

/// Fails if the filters, and not the trace, are why a view has nothing to show.
pub fn require_match(analysis: &Analysis, found_any: bool) -> Result<(), Error> {
    require_threads(analysis)?;
    if found_any || !(analysis.filter.selects_waits() || analysis.filter.selects_threads()) {
        return Ok(());
    }
    Err(Error::NoMatch(
        "no wait matches the filters; `analyze top` without them shows what there is".into(),
    ))
}
