//! `diff`: the same analysis of two sets of inputs.

use std::io::Write;

use offtrace_format::printable;

use super::open::{Opened, Shows, outcome};
use super::results::Outcome;
use super::tables;
use crate::base::error::Error;
use crate::compute::common::analysis::Analysis;
use crate::compute::gate::auto;
use crate::compute::gate::figure::{Figure, Statistic};
use crate::compute::gate::judgement::judge;
use crate::compute::gate::metrics::{self, SpanFigures};
use crate::compute::profiles::diff::{self, DiffSide};
use crate::compute::tables::programs::programs;
use crate::present::views::{diff as view, gate};
use crate::present::warnings;
use crate::query::choices::{By, Format, Metric, Weight};
use crate::query::diff::{Diff, Verdict};
use crate::query::options::{Input, Query};

pub fn write(query: &Query, diff: &Diff, out: &mut dyn Write) -> Result<Outcome, Error> {
    check(query, diff)?;
    let open = |inputs: &[Input]| {
        let mut query = Query { inputs: inputs.to_vec(), ..query.clone() };
        query.stacks.hides_addresses = !query.stacks.offsets;
        query.stacks.hides_inlined = !query.stacks.lines;
        Opened::new(&query, Shows { requests: true, ..Shows::default() })
    };
    let mut opened = [open(&diff.before)?, open(&query.inputs)?];
    let both =
        opened.each_mut().map(|side| (&side.model, side.symbolizer.of(&side.model.dictionary)));
    let analyses = [
        Analysis::new(&query.filter, both[0], &both)?,
        Analysis::new(&query.filter, both[1], &both)?,
    ];
    let sides = [DiffSide::new(&analyses[0], diff)?, DiffSide::new(&analyses[1], diff)?];
    let totals = sides.each_ref().map(|side| side.total);
    let mut result = Outcome { is_whole: true, ..Outcome::default() };
    for (side, name) in sides.iter().zip(["before", "after"]) {
        let own = outcome(side.analysis, &side.quality, None);
        result.warnings.extend(own.warnings.iter().map(|warning| format!("{name}: {warning}")));
        result.is_whole &= own.is_whole;
    }
    let uneven = diff::unevenly_named(&sides).into_iter().map(view::missing_debug_file);
    result.warnings.extend(uneven.map(|warning| printable(&warning).into_owned()));
    let limit = diff.threshold_percent.map(|percent| percent / 100.0);
    if totals == [0, 0] && limit.is_none() {
        result.warnings.push("no wait matches on either side".into());
    }
    let spans = (diff.metric == Metric::Span).then(|| spans(&sides, diff)).transpose()?;
    let shared_spans = spans.as_ref().map_or(&[][..], |spans| &spans.shared);
    let judged = match (diff.metric, limit) {
        (Metric::Auto, Some(limit)) => auto::figures(&sides, diff, limit)?,
        (Metric::Auto | Metric::Total, _) => vec![metrics::total(&sides, diff)],
        (Metric::Mean, _) => metrics::of_waits(&sides, Statistic::Mean)?,
        (Metric::P99, _) => metrics::of_waits(&sides, Statistic::P99)?,
        (Metric::Span, _) => shared_spans.iter().filter(|of| of.1).map(|of| of.0.clone()).collect(),
    };
    let judgement = limit.map(|limit| judge(&sides, &judged, spans.as_ref(), diff, limit));
    let reasons = judgement.as_ref().map(|it| gate::reasons(it, diff)).unwrap_or_default();
    result.verdict = judgement.map(|it| it.verdict);
    result.warnings.extend(reasons.iter().map(|reason| printable(reason).into_owned()));
    if let [total @ Figure { statistic: Statistic::Total, .. }] = &judged[..]
        && diff.weight == Weight::OffCpu
        && result.verdict.is_none_or(|verdict| verdict == Verdict::Pass)
        && let Some(hidden) = metrics::hidden_change(&sides, total)?
    {
        result.warnings.push(printable(&gate::hidden_change(&hidden, diff)).into_owned());
    }
    let in_all = view::total_change(diff, totals);
    match diff.format {
        Some(format) => {
            let mut page = match diff.metric {
                Metric::Span => view::spans_page(shared_spans, diff.limit),
                _ if diff.by == By::Program => {
                    let [before, after] = analyses.each_ref().map(programs);
                    let durations = analyses.each_ref().map(|side| side.catalog.duration());
                    crate::present::views::programs::diff_page(
                        [&before, &after],
                        durations,
                        diff.limit,
                    )
                }
                _ => view::page(&diff::changes(&sides, diff), diff, &in_all),
            };
            let is_news = |it: &&Figure| it.statistic != Statistic::Total || it.has_several_runs();
            page.extend(judged.iter().filter(is_news).map(|it| gate::judged(it, diff)));
            if let Some(verdict) = result.verdict {
                gate::add_verdict(&mut page, verdict, &reasons, format != Format::Table);
            }
            tables::write(&page, format, out)?;
        }
        None if totals == [0, 0] => {
            return Err(Error::NotRecorded(
                "neither trace has such time to draw; leave out -o for a table",
            ));
        }
        None => {
            let graph = diff::flame(&sides, diff);
            result.warnings.extend(warnings::of_merging(&graph));
            view::draw(&graph, &sides, diff, &in_all, out)?;
        }
    }
    Ok(result)
}

/// With a threshold, the verdict says that the sides share none.
fn spans(sides: &[DiffSide; 2], diff: &Diff) -> Result<SpanFigures, Error> {
    let cure = "the two sides share no group of spans; see `analyze spans` for each, or leave out --metric";
    let is_usable = |it: &SpanFigures| !it.shared.is_empty() || diff.threshold_percent.is_some();
    Some(metrics::of_spans(sides)?).filter(is_usable).ok_or(Error::NotRecorded(cure))
}

fn check(query: &Query, diff: &Diff) -> Result<(), Error> {
    if diff.by == By::Program {
        tables::check_programs(query, diff.weight)?;
    }
    let cure = if !matches!(diff.by, By::Stack | By::Function | By::Reason | By::Program) {
        "ids differ between recordings; compare --by stack, function, reason or program"
    } else if diff.by == By::Program && (diff.per_second || diff.format.is_none()) {
        "--by program makes a table of whole runs; leave out --per-second and an SVG output"
    } else if diff.weight == Weight::Count && diff.per_second {
        "--per-second compares times; leave out --weight count"
    } else if !matches!(diff.metric, Metric::Auto | Metric::Total)
        && (diff.weight != Weight::OffCpu || diff.per_second)
    {
        "--metric judges the lengths of single waits or spans; leave out --weight and --per-second"
    } else if diff.before.contains(&Input::Stdin) && query.inputs.contains(&Input::Stdin) {
        "standard input can be read only once; give `-` once"
    } else {
        return Ok(());
    };
    Err(Error::Usage(cure.into()))
}
