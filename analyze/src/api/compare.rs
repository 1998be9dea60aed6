//! `diff`: the same analysis of two sets of inputs.

use std::io::Write;

use offtrace_format::printable;

use super::checks::require_match;
use super::open::{Opened, Shows, outcome};
use super::results::Outcome;
use super::tables;
use crate::base::error::Error;
use crate::compute::analysis::Analysis;
use crate::compute::diff::{self, DiffSide, growth};
use crate::present::views::diff as view;
use crate::present::warnings;
use crate::query::choices::{By, Weight};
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
    // What only one side has is the very thing to show.
    if totals == [0, 0] {
        require_match(sides[1].analysis, false)?;
    }

    let mut result = Outcome { is_whole: true, ..Outcome::default() };
    for (side, name) in sides.iter().zip(["before", "after"]) {
        let own = outcome(side.analysis, &side.quality, None);
        result.warnings.extend(own.warnings.iter().map(|warning| format!("{name}: {warning}")));
        result.is_whole &= own.is_whole;
    }
    let uneven = diff::unevenly_named(&sides).into_iter().map(view::missing_debug_file);
    result.warnings.extend(uneven.map(|warning| printable(&warning).into_owned()));
    let verdict = view::verdict(diff, totals);
    if let Some(limit) = diff.threshold_percent.filter(|&limit| growth(totals) * 100.0 > limit) {
        result.is_above_threshold = true;
        result.warnings.push(format!("{verdict}, which is more than {limit}%"));
    }
    match diff.format {
        Some(format) => {
            tables::write(&view::page(&diff::changes(&sides, diff), diff, &verdict), format, out)?
        }
        None if totals[1] == 0 => {
            return Err(Error::NotRecorded(
                "the later trace has no such time to draw; leave out -o for a table",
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

fn check(query: &Query, diff: &Diff) -> Result<(), Error> {
    let cure = if !matches!(diff.by, By::Stack | By::Function | By::Reason) {
        "ids differ between recordings; compare --by stack, function or reason"
    } else if diff.weight == Weight::Count && diff.per_second {
        "--per-second compares times; leave out --weight count"
    } else if diff.before.contains(&Input::Stdin) && query.inputs.contains(&Input::Stdin) {
        "standard input can be read only once; give `-` once"
    } else {
        return Ok(());
    };
    Err(Error::Usage(cure.into()))
}
