//! `folded` and `flamegraph`.

use std::io::Write;

use super::warnings::Quality;
use super::{Line, Outcome, Weight};
use crate::aggregate::{Grouping, Profile};
use crate::analysis::{Analysis, Needs};
use crate::render::flamegraph::Heading;
use crate::render::{self, counted};
use crate::{Error, Query};

const NANOS_PER_MICROSECOND: u64 = 1000;

pub fn folded(
    query: &Query,
    weight: Weight,
    wakers: bool,
    out: &mut dyn Write,
) -> Result<Outcome, Error> {
    let (_, lines, outcome) = weighted_lines(query, Grouping::Recording, weight, wakers)?;
    let unit = if weight == Weight::Count { 1 } else { NANOS_PER_MICROSECOND };
    render::folded::write(&lines, unit, out)?;
    Ok(outcome)
}

pub fn flamegraph(
    query: &Query,
    weight: Weight,
    wakers: bool,
    out: &mut dyn Write,
) -> Result<Outcome, Error> {
    let (analysis, lines, outcome) = weighted_lines(query, Grouping::Recording, weight, wakers)?;
    if lines.is_empty() {
        return Err(Error::NotRecorded(
            "the trace has no such time to draw; `analyze threads` shows what it has",
        ));
    }
    let legend = match weight {
        Weight::OnCpu => "red: user, orange: kernel",
        Weight::Wall => "red and orange: running, blue and violet: waiting",
        _ if wakers => "blue: user, violet: kernel, green: waker",
        _ => "blue: user, violet: kernel, yellow: waiting for a CPU",
    };
    let (threads, noun) = (counted(analysis.census.selected().count(), "thread"), weight.noun());
    let caveat = if outcome.is_whole { "" } else { ", with gaps" };
    let heading = Heading {
        title: format!("{}{} of {threads}{caveat}", noun[..1].to_uppercase(), &noun[1..]),
        subtitle: format!("{} ({legend})", analysis.subject()),
        counts: weight == Weight::Count,
    };
    render::flamegraph::write(&lines, &heading, out)?;
    Ok(outcome)
}

pub fn weighted_lines(
    query: &Query,
    grouping: Grouping,
    weight: Weight,
    wakers: bool,
) -> Result<(Analysis, Vec<Line>, Outcome), Error> {
    let mut profile = Profile::new(grouping, Needs { wakers, ..Needs::default() });
    let analysis = Analysis::run(query, &mut [&mut profile])?;
    let lines = analysis.lines(&profile, weight, wakers);
    analysis.require_match(!lines.is_empty())?;
    let mut outcome = analysis.outcome(&Quality::of(&analysis, &profile));
    outcome.warnings.extend(analysis.weight_warning(weight));
    if wakers {
        analysis.require_wakeups()?;
        let sleeps = || analysis.census.selected().map(|(_, thread)| thread.sleeps);
        if sleeps().any(|sleeps| sleeps.woken < sleeps.ended) {
            outcome.warnings.push(analysis.wakeup_note());
        }
        if !analysis.census.recordings.values().any(|recording| recording.has("waker_stacks")) {
            outcome
                .warnings
                .push("wakers have names but no stacks; record with --waker-stacks".into());
        }
    }
    Ok((analysis, lines, outcome))
}

impl Analysis {
    pub fn weight_warning(&self, weight: Weight) -> Option<String> {
        let is_missing =
            matches!(weight, Weight::OnCpu | Weight::Wall) && self.tally.cpu_samples == 0;
        is_missing.then(|| "running time has no stacks; record with --on-cpu".into())
    }
}
