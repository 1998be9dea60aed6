//! `diff`: the same analysis of two sets of inputs.

use std::io::Write;

use offtrace_format::printable;

use super::open::{Opened, Shows, outcome};
use super::results::Outcome;
use super::tables;
use crate::base::error::Error;
use crate::compute::analysis::Analysis;
use crate::compute::diff::{self, DiffSide};
use crate::compute::gate::{self, Figure, Statistic};
use crate::present::views::diff as view;
use crate::present::warnings;
use crate::query::choices::{By, Metric, Weight};
use crate::query::diff::Diff;
use crate::query::options::{Input, Query};

pub fn write(query: &Query, diff: &Diff, out: &mut dyn Write) -> Result<Outcome, Error> {
    check(query, diff)?;
    let open = |inputs: &[Input]| {
        let mut query = Query { inputs: inputs.to_vec(), ..query.clone() };
        query.stacks.hides_addresses = !query.stacks.offsets;
        query.stacks.hides_inlined = !query.stacks.lines;
        Opened::new(&query, Shows::default())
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
    if totals == [0, 0] {
        result.warnings.push("no wait matches on either side, so they are equal".into());
    }
    let spans = if diff.metric == Metric::Span { spans(&sides)? } else { Vec::new() };
    let judged = match diff.metric {
        Metric::Total => vec![gate::total(&sides, diff)],
        Metric::Mean => gate::of_waits(&sides, Statistic::Mean)?,
        Metric::P99 => gate::of_waits(&sides, Statistic::P99)?,
        Metric::Span => spans.iter().filter(|of| of.1).map(|of| of.0.clone()).collect(),
    };
    judge(&judged, diff, &mut result);
    if diff.metric == Metric::Total && diff.weight == Weight::OffCpu && !result.is_above_threshold {
        let hidden = gate::hidden_change(&sides, &judged[0])?;
        result
            .warnings
            .extend(hidden.map(|it| printable(&view::hidden_change(&it, diff)).into_owned()));
    }
    let verdict = view::verdict(diff, totals);
    match diff.format {
        Some(format) => {
            let mut page = match diff.metric {
                Metric::Span => view::spans_page(&spans, diff.limit),
                _ => view::page(&diff::changes(&sides, diff), diff, &verdict),
            };
            let is_news = |it: &&Figure| diff.metric != Metric::Total || it.has_several_runs();
            page.extend(judged.iter().filter(is_news).map(|it| view::judgement(it, diff)));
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
            view::draw(&graph, &sides, diff, &verdict, out)?;
        }
    }
    Ok(result)
}

fn spans(sides: &[DiffSide; 2]) -> Result<Vec<(Figure, bool)>, Error> {
    let cure = "the two sides share no group of spans; see `analyze spans` for each, or judge --metric mean";
    Some(gate::of_spans(sides)?).filter(|it| !it.is_empty()).ok_or(Error::NotRecorded(cure))
}

fn judge(figures: &[Figure], diff: &Diff, result: &mut Outcome) {
    let Some(limit) = diff.threshold_percent else { return };
    for figure in figures.iter().filter(|it| it.growth() * 100.0 > limit) {
        let change = printable(&view::change(figure, diff)).into_owned();
        result.is_above_threshold |= !figure.may_be_noise();
        result.warnings.push(match figure.may_be_noise() {
            true => format!("{change}, which is within their noise; give more runs to tell"),
            false => format!("{change}, which is more than {limit}%"),
        });
    }
}

fn check(query: &Query, diff: &Diff) -> Result<(), Error> {
    let cure = if !matches!(diff.by, By::Stack | By::Function | By::Reason) {
        "ids differ between recordings; compare --by stack, function or reason"
    } else if diff.weight == Weight::Count && diff.per_second {
        "--per-second compares times; leave out --weight count"
    } else if diff.metric != Metric::Total && (diff.weight != Weight::OffCpu || diff.per_second) {
        "--metric judges the lengths of single waits or spans; leave out --weight and --per-second"
    } else if diff.before.contains(&Input::Stdin) && query.inputs.contains(&Input::Stdin) {
        "standard input can be read only once; give `-` once"
    } else {
        return Ok(());
    };
    Err(Error::Usage(cure.into()))
}
