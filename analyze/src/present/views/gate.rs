//! What `diff` judged, and its verdict, in words.

use offtrace_format::Nanos;

use super::diff::{amount, growth_text, total_change};
use crate::base::words::ARROW;
use crate::base::words::grouped;
use crate::compute::gate::doubts::Doubt;
use crate::compute::gate::figure::{Explanation, Figure, Statistic, Subject};
use crate::compute::gate::judgement::Judgement;
use crate::present::render::page::{Block, Cell, Column};
use crate::query::diff::{Diff, Verdict};

/// Why the verdict is no pass, each as one line.
pub fn reasons(judgement: &Judgement, diff: &Diff) -> Vec<String> {
    let limit = diff.threshold_percent.unwrap_or_default();
    let regression = |it| format!("{}, which is more than {limit}%", change(it, diff));
    let undecided = |it: &Figure| match it.explanation {
        Some(why) => format!("{}, but {}", change(it, diff), explanation(why)),
        None => {
            format!("{}, which is within their noise; give more runs to tell", change(it, diff))
        }
    };
    let unclear =
        judgement.doubts.iter().map(doubt).chain(judgement.undecided.iter().map(undecided));
    let regressions = judgement.regressions.iter().map(regression);
    regressions.chain(unclear.map(|why| format!("cannot judge: {why}"))).collect()
}

/// Programs read the table as a list of rows, so each row carries the verdict. An empty table gets
/// a row of nothing else.
pub fn add_verdict(
    page: &mut Vec<Block>,
    verdict: Verdict,
    reasons: &[String],
    is_for_programs: bool,
) {
    for block in page.iter_mut().filter(|_| is_for_programs) {
        let Block::Table(table) = block else { continue };
        if table.row_count == 0 {
            table.row_count = 1;
            table.columns.iter_mut().for_each(|column| column.cells.push(Cell::Empty));
        }
        let reason = (!reasons.is_empty()).then(|| reasons.join(". "));
        for (key, cell) in [("verdict", verdict.name().into()), ("verdict_reason", reason.into())] {
            let cells = vec![cell; table.row_count];
            table.columns.push(Column { key: key.into(), heading: None, cells });
        }
    }
    page.push(Block::Note(format!("Verdict: {}.", verdict.name())));
}

pub fn judged(figure: &Figure, diff: &Diff) -> Block {
    let range = |runs: &Vec<u64>| {
        let [least, most] =
            [runs.iter().min(), runs.iter().max()].map(|it| amount(diff, *it.unwrap_or(&0)));
        format!("{least} to {most}")
    };
    let [before, after] = figure.runs.each_ref().map(range);
    let ranges = format!("runs gave {before} before, and {after} after");
    let remark = match figure.explanation {
        Some(why) => format!(" But {}.", explanation(why)),
        None if !figure.has_several_runs() => String::new(),
        None if figure.may_be_noise() => format!(" That is within the noise: {ranges}."),
        None => format!(" That is more than noise: {ranges}."),
    };
    Block::Note(format!("Judged: {}.{remark}", change(figure, diff)))
}

pub fn hidden_change(figure: &Figure, diff: &Diff) -> String {
    let [before, after] = figure.sums.map(|sum| grouped(sum.count));
    format!(
        "the total hardly moved, but {}, and their number from {before} to {after}; a closed loop waits as long in all when it gets slower, so see --metric mean",
        change(figure, diff)
    )
}

/// With several runs, it gives their medians.
fn change(figure: &Figure, diff: &Diff) -> String {
    let medians = figure.medians();
    let [before, after] = medians.map(Nanos);
    let subject = match &figure.subject {
        Subject::Waits => "waits".to_owned(),
        Subject::NotIdle => "waits that are not idle".to_owned(),
        Subject::Place(frames) => format!("waits in {}", frames.join(ARROW)),
        Subject::OtherPlaces => "waits in small, new and former places".to_owned(),
        Subject::Spans(name) => format!("spans of {name}"),
    };
    let of = |statistic| {
        let growth = growth_text(medians);
        format!("the {statistic} of the {subject} went from {before} to {after} ({growth})")
    };
    let text = match figure.statistic {
        Statistic::Total => total_change(diff, medians),
        Statistic::Mean => of("mean"),
        Statistic::P99 => of("99th percentile"),
        Statistic::BlockedTotal if diff.per_second => of("blocked time in each second"),
        Statistic::BlockedTotal => of("blocked time"),
        Statistic::BlockedMean => of("mean blocked time"),
    };
    match figure.runs.each_ref().map(Vec::len) {
        [before, after] if figure.has_several_runs() => {
            format!("{text} in the median of {before} and of {after} runs")
        }
        _ => text,
    }
}

fn explanation(why: Explanation) -> &'static str {
    match why {
        Explanation::Negligible => "that is too little time to slow a run down",
        Explanation::BusyMachine => "one side waited longer for CPUs, which accounts for that",
        Explanation::FewerWaits => "they are so much fewer that they take less time in all",
        Explanation::MoreWork => {
            "waits elsewhere got shorter or went away, which left room for more work"
        }
        Explanation::Shifted => {
            "another place has fewer waits, so either less work was done or it needs fewer of those; record a fixed amount of work, or judge --metric span"
        }
    }
}

fn doubt(doubt: &Doubt) -> String {
    let name = |side: usize| ["an earlier", "a later"][side];
    match *doubt {
        Doubt::Incomplete { side } => {
            format!("{} trace is cut, damaged or lacks a part; record that run again", name(side))
        }
        Doubt::LostEvents { side } => {
            format!("{} trace lost events; record with a larger --buffer-size", name(side))
        }
        Doubt::Failed { side, status } => {
            format!("the command of {} run {status}; only runs that succeed are compared", name(side))
        }
        Doubt::NothingMatches => {
            "the filters leave nothing to compare; `analyze top` without them shows what there is".into()
        }
        Doubt::NameIsGone => {
            "the filters match nothing in a later run; if a function or a thread was renamed, give both names, as in 'old|new'".into()
        }
        Doubt::LostStacks(time) => format!(
            "a later run has {time} more in waits without a stack, which the filters cannot judge; `analyze info` says why"
        ),
        Doubt::EndedDifferently => {
            "the target ended during some recordings and outlived others, as after a crash or a hang; record every run the same way".into()
        }
        Doubt::MayHaveCrashed => {
            "a later run has under half of the length and of the waits, and its trace does not say whether it succeeded; record it as a command, with this release".into()
        }
        Doubt::OtherLengths([before, after]) => format!(
            "the recordings were stopped after {before} and after {after}, so their sums differ anyway; add --per-second"
        ),
        Doubt::NoSharedSpans => "the two sides share no group of spans; see `analyze spans` for each".into(),
        Doubt::SpansAreGone(ref name) => {
            format!("the later runs have no spans of {name}; see `analyze spans` for each side")
        }
        Doubt::TooFew { count, needed } => format!(
            "this metric needs {needed} waits or spans on each side, and one has {count}; record longer or more runs"
        ),
    }
}
