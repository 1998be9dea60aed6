//! `what-if`: a prediction, the next bottleneck, and what both rest on.

use offtrace_format::Nanos;

use crate::base::words::{counted, percent, share};
use crate::compute::analysis::Analysis;
use crate::compute::path::shares::Share;
use crate::compute::path::subject::Scope;
use crate::compute::pools::Pools;
use crate::compute::replay::predict::{Goal, GroupPrediction, Prediction};
use crate::present::naming;
use crate::present::render::page::{Block, Cell, TableOf};
use crate::query::what_if::WhatIf;

/// A smaller change is none, to a reader and to the replay's accuracy.
const MIN_GAIN: f64 = 0.01;
const MIN_DOUBT: f64 = 0.1;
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
        let Prediction { observed, predicted, at_best, shortened, ref bottlenecks, .. } =
            *self.prediction;
        let stack =
            |it: &Share| naming::stack_of_part(self.analysis, self.pools.name(it.pool), it.part);
        let assumptions = self.assumptions();
        let facts = vec![
            ("observed_ns", "", observed.into()),
            ("predicted_ns", "", predicted.into()),
            ("next_bottleneck", "", bottlenecks.first().map(stack).into()),
            ("at_best_ns", "", at_best.into()),
            ("subject", "", self.subject().0.into()),
            ("matched_waits", "", shortened.count.into()),
            ("matched_ns", "", shortened.time.into()),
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
        let mut page = vec![Block::Facts(facts), Block::Note(self.sentence()), self.groups()];
        page.extend([
            Block::Note("The next bottleneck leads the new critical path:".into()),
            path.finish(),
        ]);
        page.push(Block::Note("This assumes:".into()));
        page.extend(assumptions.into_iter().map(|text| Block::Note(format!("- {text}"))));
        page
    }

    pub fn warning(&self) -> Option<String> {
        let is_vain = self.asked.remove.is_some() && self.prediction.shortened.count == 0;
        is_vain.then(|| "no wait matches --remove, so nothing was removed; `analyze top` shows what there is".into())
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
        let Prediction { observed, predicted, at_best, shortened, .. } = *self.prediction;
        let waits =
            format!("{} of {} over all threads", counted(shortened.count, "wait"), shortened.time);
        let change = match self.asked.by_percent {
            _ if shortened.count == 0 => "With nothing removed".into(),
            100.0 => format!("Without {waits}"),
            by => format!("With {waits} shorter by {by}%"),
        };
        let verdict =
            match (share(observed - predicted, observed), share(predicted - observed, observed)) {
                (gain @ MIN_GAIN.., _) => format!("{} less", percent(gain)),
                (_, loss @ MIN_GAIN..) => format!("{} more, for lack of CPUs", percent(loss)),
                _ => "no gain".into(),
            };
        let doubt = (share(predicted - at_best, predicted) >= MIN_DOUBT).then(|| {
            format!(" It could be as little as {at_best}: the trace cannot tell whether some threads need what happened to be ready before they went on.")
        });
        let (_, subject) = self.subject();
        let cpus = self.asked.cpus.map(|cpus| format!(", on {}", counted(cpus.get(), "CPU")));
        let change = change + &cpus.unwrap_or_default();
        format!(
            "{change}, {subject} would take {predicted} instead of {observed}: {verdict}.{}",
            doubt.unwrap_or_default()
        )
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
        table.finish()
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
        let order = "Each thread does the same work, takes over none from another, and meets them in the same order. A lock that nobody had to wait for stays free.";
        let names = Vec::from_iter(
            tickers.iter().take(MAX_NAMED_TICKERS).map(|&it| naming::thread(self.analysis, it)),
        );
        let tickers = (!names.is_empty())
            .then(|| format!("These only tick until they are told to stop: {}.", names.join(", ")));
        [order.into(), outside.into(), cpus].into_iter().chain(tickers).collect()
    }
}
