//! What can keep two sets of runs from being compared at all.

use offtrace_format::{ExitStatus, Nanos};

use super::figure::median;
use crate::base::ids::{List, RecordingIx};
use crate::base::words::share;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::diff::{DiffSide, growth};
use crate::query::choices::Metric;
use crate::query::diff::Diff;

/// Of the waits that are judged. A kernel leaves out a switch now and then.
const MAX_UNKNOWN_SHARE: f64 = 0.01;
const MAX_LENGTH_DIFFERENCE: f64 = 0.1;

/// A side is 0 for before, and 1 for after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    Incomplete {
        side: usize,
    },
    LostEvents {
        side: usize,
    },
    Failed {
        side: usize,
        status: ExitStatus,
    },
    NothingMatches,
    /// A name that a filter asks for is in no wait of some later run.
    NameIsGone,
    /// The filters cannot judge so much more time of a later run.
    LostStacks(Nanos),
    /// The target ended in some runs, and outlived others.
    EndedDifferently,
    /// A later run did far less, and its trace has no exit status.
    MayHaveCrashed,
    /// The recorder set how long they are.
    OtherLengths([Nanos; 2]),
    NoSharedSpans,
    SpansAreGone(String),
    TooFew {
        count: u64,
        needed: u64,
    },
}

#[derive(Clone, Copy)]
struct Run {
    length: Nanos,
    status: Option<ExitStatus>,
    /// `None` where the trace names no target.
    has_target_ended: Option<bool>,
    /// Of what is weighed.
    has_match: bool,
    waits: u64,
}

/// `limit` is the threshold, as a share.
pub fn of_inputs(sides: &[DiffSide; 2], diff: &Diff, limit: f64) -> Vec<Doubt> {
    let runs = sides.each_ref().map(|side| runs(side, diff));
    let mut doubts = Vec::new();
    for (side, own) in sides.iter().enumerate() {
        let failure =
            runs[side].iter().filter_map(|it| it.status).find(|&it| it != ExitStatus::Code(0));
        doubts.extend(of_trace(own, side, diff));
        doubts.extend(failure.map(|status| Doubt::Failed { side, status }));
    }
    // A run that is cut or has failed is also short, which needs no mention.
    if doubts.is_empty() {
        doubts.extend(of_filters(sides, &runs, limit).or_else(|| of_endings(&runs, diff)));
    }
    doubts
}

fn of_trace(own: &DiffSide, side: usize, diff: &Diff) -> Option<Doubt> {
    let model = own.analysis.model;
    let has_lost_marks = diff.metric == Metric::Span && model.counts.count_of("lost_marks") > 0;
    let unknown = own.analysis.parts().unknown;
    let lacks_a_part = model.counts.gap > Nanos::ZERO
        || ["misplaced_segments", "untraceable_execs"]
            .iter()
            .any(|it| model.counts.count_of(it) > 0);
    if lacks_a_part || !model.flaws.are_complete() {
        Some(Doubt::Incomplete { side })
    } else {
        let is_much_unknown = share(unknown, own.quality.total + unknown) > MAX_UNKNOWN_SHARE;
        (model.counts.has_loss_in_window || has_lost_marks || is_much_unknown)
            .then_some(Doubt::LostEvents { side })
    }
}

fn of_filters(sides: &[DiffSide; 2], runs: &[Vec<Run>; 2], limit: f64) -> Option<Doubt> {
    let filter = sides[0].analysis.filter;
    let has_names = filter.focus.is_some() || filter.selects_threads();
    let per_run = |at: usize, time: Nanos| Nanos(time.0 / runs[at].len().max(1) as u64);
    let unjudged = per_run(1, sides[1].quality.unjudged) - per_run(0, sides[0].quality.unjudged);
    let all = || runs.iter().flatten();
    if !all().any(|it| it.has_match) || all().any(|it| it.length == Nanos::ZERO) {
        Some(Doubt::NothingMatches)
    } else if has_names && runs[1].iter().any(|it| !it.has_match) {
        Some(Doubt::NameIsGone)
    } else {
        let could_hide =
            share(unjudged, per_run(0, sides[0].quality.total)) > limit.max(MAX_UNKNOWN_SHARE);
        could_hide.then_some(Doubt::LostStacks(unjudged))
    }
}

fn of_endings(runs: &[Vec<Run>; 2], diff: &Diff) -> Option<Doubt> {
    let medians =
        |value: fn(&Run) -> u64| runs.each_ref().map(|it| median(it.iter().map(value).collect()));
    let (lengths, waits) = (medians(|it| it.length.0), medians(|it| it.waits));
    let all = || runs.iter().flatten();
    let has = |has_ended| all().any(|it| it.has_target_ended == Some(has_ended));
    let is_timed = all().any(|it| it.status.is_none() && it.has_target_ended == Some(false));
    let judges_sums = matches!(diff.metric, Metric::Auto | Metric::Total) && !diff.per_second;
    let did_far_less =
        |it: &Run| it.status.is_none() && it.length.0 < lengths[0] / 2 && it.waits < waits[0] / 2;
    if has(true) && has(false) {
        Some(Doubt::EndedDifferently)
    } else if is_timed {
        (judges_sums && growth(lengths).abs() > MAX_LENGTH_DIFFERENCE)
            .then_some(Doubt::OtherLengths(lengths.map(Nanos)))
    } else {
        runs[1].iter().any(did_far_less).then_some(Doubt::MayHaveCrashed)
    }
}

fn runs(side: &DiffSide, diff: &Diff) -> Vec<Run> {
    let catalog = side.analysis.catalog;
    let endings = target_endings(side.analysis);
    let mut runs = List::from_iter(catalog.recordings.iter().map(|(at, recording)| Run {
        length: recording.analyzed().length(),
        status: recording.exit_status,
        has_target_ended: endings.get(at).copied().flatten(),
        has_match: false,
        waits: 0,
    }));
    for (key, sums) in side.compared_rows(diff) {
        let run: &mut Run = &mut runs[catalog.process_of(key.thread).recording];
        run.has_match = true;
        run.waits += key.kind().map_or(0, |_| sums.whole.count);
    }
    runs.values().copied().collect()
}

/// A command is its first process, whose children may outlive it.
fn target_endings(analysis: &Analysis) -> List<RecordingIx, Option<bool>> {
    let mut endings = List::<RecordingIx, Option<bool>>::default();
    for process in analysis.catalog.processes.values() {
        let recording = &analysis.catalog.recordings[process.recording];
        let known = endings.entry(process.recording);
        if recording.header.option("target").is_some()
            && (known.is_none() || !recording.is_of_command())
        {
            *known = Some(known.unwrap_or(true) && process.has_exited);
        }
    }
    endings
}
