//! From the figures of a metric to a verdict.

use super::doubts::{self, Doubt};
use super::figure::{Explanation, Figure, Statistic, Subject};
use super::metrics::{MIN_COUNT, MIN_COUNT_FOR_P99, SpanFigures};
use crate::compute::profiles::diff::DiffSide;
use crate::query::diff::{Diff, Verdict};

pub struct Judgement {
    pub verdict: Verdict,
    pub doubts: Vec<Doubt>,
    /// They grew by more than the threshold and than their noise.
    pub regressions: Vec<Figure>,
    /// They grew by more than the threshold, and the runs cannot tell whether the build did that.
    pub undecided: Vec<Figure>,
}

/// `limit` is the threshold, as a share.
pub fn judge(
    sides: &[DiffSide; 2],
    figures: &[Figure],
    spans: Option<&SpanFigures>,
    diff: &Diff,
    limit: f64,
) -> Judgement {
    let mut doubts = doubts::of_inputs(sides, diff, limit);
    if !doubts.is_empty() {
        let (regressions, undecided) = Default::default();
        return Judgement { verdict: Verdict::Inconclusive, doubts, regressions, undecided };
    }
    let grown = figures.iter().filter(|it| {
        it.growth() > limit && matches!(it.explanation, None | Some(Explanation::Shifted))
    });
    let (regressions, undecided): (Vec<_>, Vec<_>) =
        grown.cloned().partition(|it| it.explanation.is_none() && !it.may_be_noise());
    if !regressions.is_empty() {
        return Judgement {
            verdict: Verdict::Regression,
            doubts,
            regressions,
            undecided: Vec::new(),
        };
    }
    if let Some(spans) = spans {
        doubts.extend(spans.shared.is_empty().then_some(Doubt::NoSharedSpans));
        doubts.extend(spans.gone.iter().cloned().map(Doubt::SpansAreGone));
    }
    doubts.extend(too_few(figures));
    let is_clear = doubts.is_empty() && undecided.is_empty();
    let verdict = if is_clear { Verdict::Pass } else { Verdict::Inconclusive };
    Judgement { verdict, doubts, regressions, undecided }
}

/// A sum is exact however few its waits are. A mean or a percentile stands for waits to come.
fn too_few(figures: &[Figure]) -> Option<Doubt> {
    let count = |figure: &Figure| figure.sums[0].count.min(figure.sums[1].count);
    let is_overall = |it: &&Figure| matches!(it.subject, Subject::Waits | Subject::Spans(_));
    let best = figures.iter().filter(is_overall).max_by_key(|it| count(it))?;
    let needed = match best.statistic {
        Statistic::Mean => MIN_COUNT,
        Statistic::P99 => MIN_COUNT_FOR_P99,
        _ => 0,
    };
    (count(best) < needed).then_some(Doubt::TooFew { count: count(best), needed })
}
