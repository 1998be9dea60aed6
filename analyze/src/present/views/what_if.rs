//! `what-if`: a prediction, the next bottleneck, and what both rest on.

use offtrace_format::Nanos;

use crate::base::words::{counted, percent, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::path::shares::Share;
use crate::compute::path::subject::Scope;
use crate::compute::replay::doubt::Doubt;
use crate::compute::replay::predict::{Goal, GroupPrediction, Prediction, Range};
use crate::present::naming;
use crate::present::render::page::{Block, Cell, TableOf};
use crate::query::what_if::WhatIf;

/// A smaller change is none, to a reader and to the replay's accuracy.
const MIN_GAIN: f64 = 0.01;
/// A range that is narrower, as a share of the prediction, is shown as one number.
const MIN_RANGE: f64 = 0.1;
/// Doubts add up, so one that moves the prediction by less than a range is still named.
const MIN_DOUBT: f64 = 0.03;
const MAX_NAMED_TICKERS: usize = 3;

pub struct WhatIfView<'a> {
    pub analysis: &'a Analysis<'a>,
    pub pools: &'a Pools,
    pub asked: &'a WhatIf,
    pub goal: Goal<'a>,
    pub prediction: &'a Prediction,
}

impl WhatIfView<'_> {
    pub fn page(&self) -> Vec<Block> {
        let Prediction { observed, predicted, range, shortened, ref bottlenecks, .. } =
            *self.prediction;
        let stack =
            |it: &Share| naming::stack_of_part(self.analysis, self.pools.name(it.pool), it.part);
        let assumptions = self.assumptions();
        let facts = vec![
            ("observed_ns", "", observed.into()),
            ("predicted_ns", "", predicted.into()),
            ("next_bottleneck", "", bottlenecks.first().map(stack).into()),
            ("at_best_ns", "", range.at_best.into()),
            ("at_worst_ns", "", range.at_worst.into()),
            ("subject", "", self.subject().0.into()),
            ("matched_waits", "", shortened.count.into()),
            ("matched_ns", "", shortened.time.into()),
            ("matched_steps", "", self.prediction.steps.into()),
            ("cpus", "", self.prediction.cpus.into()),
            ("assumptions", "", Cell::Json(assumptions.clone().into())),
        ];
        let time = |it: &Share| Nanos(it.nanos.round() as u64);
        let path = TableOf::new("critical_path", bottlenecks)
            .column("share", "share", |it| Cell::Share(share(time(it), predicted)))
            .column("time_ns", "time", time)
            .column("comm", "thread", |it| self.pools.name(it.pool))
            .data("reason", |it| naming::reason_of_part(self.analysis, it.part))
            .data("stack", stack)
            .shown("would be", |it| naming::doing(self.analysis, it.part));
        let mut page = vec![Block::Facts(facts), Block::Note(self.sentence())];
        page.extend([self.doubts(), self.groups()]);
        let lead = match is_range(range, predicted) {
            true => {
                format!("If none of that is so, it takes {predicted}, with this critical path:")
            }
            false => "The next bottleneck leads the new critical path:".into(),
        };
        page.extend([Block::Note(lead), path.finish()]);
        page.push(Block::Note("This assumes:".into()));
        page.extend(assumptions.into_iter().map(|text| Block::Note(format!("- {text}"))));
        page
    }

    /// For programs, and for people.
    fn subject(&self) -> (&'static str, String) {
        match self.goal {
            Goal::WallTime(of) if of.scope == Scope::Command => ("command", "the command".into()),
            Goal::WallTime(of) => ("thread", naming::thread(self.analysis, of.thread)),
            Goal::Spans(_) => ("spans", "the mean span".into()),
        }
    }

    fn sentence(&self) -> String {
        let Prediction { observed, predicted, range, shortened, .. } = *self.prediction;
        let waits = match self.prediction.steps {
            0 => format!(
                "{} of {} over all threads",
                counted(shortened.count, "wait"),
                shortened.time
            ),
            steps => counted(steps, "step"),
        };
        let change = match self.asked.by_percent {
            _ if self.asked.remove.is_none() => "With nothing removed".into(),
            100.0 => format!("Without {waits}"),
            by => format!("With {waits} shorter by {by}%"),
        };
        let verdict =
            match (share(observed - predicted, observed), share(predicted - observed, observed)) {
                (gain @ MIN_GAIN.., _) => format!("{} less", percent(gain)),
                (_, loss @ MIN_GAIN..) => format!("{} more, for lack of CPUs", percent(loss)),
                _ => "no gain".into(),
            };
        let (_, subject) = self.subject();
        let cpus = self.asked.cpus.map(|cpus| format!(", on {}", counted(cpus.get(), "CPU")));
        let change = change + &cpus.unwrap_or_default();
        if is_range(range, predicted) {
            let Range { at_best, at_worst } = range;
            return format!(
                "{change}, {subject} would take between {at_best} and {at_worst} instead of {observed}. The trace cannot tell more exactly:"
            );
        }
        format!("{change}, {subject} would take {predicted} instead of {observed}: {verdict}.")
    }

    /// Those that make the prediction a range.
    fn doubts(&self) -> Block {
        let Prediction { predicted, range, ref doubts, .. } = *self.prediction;
        let matters = |&(_, time): &(Doubt, Nanos)| {
            is_range(range, predicted)
                && share(Nanos(time.0.abs_diff(predicted.0)), predicted.max(Nanos(1))) >= MIN_DOUBT
        };
        let doubts = Vec::from_iter(doubts.iter().copied().filter(matters));
        TableOf::new("doubts", &doubts)
            .data("kind", |&(doubt, _)| describe(doubt).0)
            .column("time_ns", "would take", |&(_, time)| time)
            .column("text", "if", |&(doubt, _)| describe(doubt).1)
            .finish()
    }

    fn groups(&self) -> Block {
        let name = |it: &GroupPrediction| match self.goal {
            Goal::Spans(finder) => &*finder.groups[it.group].name,
            Goal::WallTime(_) => "",
        };
        let mut table = TableOf::new("groups", &self.prediction.groups)
            .column("name", "spans", name)
            .column("count", "count", |it| it.sums[0].count);
        for (figure, name) in ["mean", "p50", "p99"].into_iter().enumerate() {
            for (side, (key, heading)) in
                [("observed", name), ("predicted", "would be")].into_iter().enumerate()
            {
                table = table.column(&format!("{key}_{name}_ns"), heading, |it| match figure {
                    0 => it.sums[side].mean(),
                    _ => Some(it.percentiles[side][figure - 1]),
                });
            }
        }
        let has_ranges = self
            .prediction
            .groups
            .iter()
            .any(|group| is_range(group.range, group.sums[1].mean().unwrap_or_default()));
        table
            .column_if(has_ranges, "at_best_mean_ns", "mean at best", |it| it.range.at_best)
            .column_if(has_ranges, "at_worst_mean_ns", "at worst", |it| it.range.at_worst)
            .finish()
    }

    fn assumptions(&self) -> Vec<String> {
        let Prediction { cpus, tickers, .. } = self.prediction;
        let cpus = match cpus {
            Some(cpus) => format!(
                "The threads share {} with nothing else; --cpus corrects that.",
                counted(*cpus, "CPU")
            ),
            None => "There are CPUs enough; --cpus gives their number.".into(),
        };
        let outside = match self.goal {
            Goal::WallTime(_) => {
                "Other waits for timers, devices and anything outside the recording take as long as they did."
            }
            Goal::Spans(_) => {
                "Requests from outside arrive when they did, and all other waits for the outside take as long."
            }
        };
        let order = "The threads do the same work in all, and meet in the same order.";
        let names = Vec::from_iter(
            tickers.iter().take(MAX_NAMED_TICKERS).map(|&it| naming::thread(self.analysis, it)),
        );
        let tickers = (!names.is_empty())
            .then(|| format!("These only tick until they are told to stop: {}.", names.join(", ")));
        [order.into(), outside.into(), cpus].into_iter().chain(tickers).collect()
    }
}

fn is_range(range: Range, predicted: Nanos) -> bool {
    share(range.at_worst - range.at_best, predicted.max(Nanos(1))) >= MIN_RANGE
}

/// For programs, and for people.
fn describe(doubt: Doubt) -> (&'static str, &'static str) {
    match doubt {
        Doubt::NeedlessOrder => (
            "needless-order",
            "jobs and threads do not depend on those that only happened to finish before them",
        ),
        Doubt::SharedJobs => {
            ("shared-jobs", "workers share one list of jobs, or jobs waited for a free slot")
        }
        Doubt::Polling => ("polling", "a loop of sleeps only waits until another thread is done"),
        Doubt::UnseenLock => (
            "unseen-lock",
            "work that never overlapped holds a lock or a slot that was always free",
        ),
        Doubt::Pacing => {
            ("pacing", "a period, a deadline or the arrival of work from outside sets the pace")
        }
    }
}
