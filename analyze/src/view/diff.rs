//! `diff`: what got slower from one trace to another.

use std::collections::BTreeMap;
use std::io::Write;
use std::rc::Rc;

use offtrace_format::{Nanos, printable};

use super::warnings::Quality;
use super::{By, Outcome, Weight, top};
use crate::aggregate::Profile;
use crate::analysis::Analysis;
use crate::render::flamegraph::{self, Heading};
use crate::render::{self, Block, Cell, TableOf, grouped};
use crate::{Error, Format, Input, Query};

/// A comparison of a query's inputs with earlier ones, under the same filters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff {
    /// The earlier inputs.
    pub before: Vec<Input>,
    /// [`By::Stack`], [`By::Function`] or [`By::Reason`].
    pub by: By,
    /// What is compared.
    pub weight: Weight,
    /// Compare what each second of a recording holds, and not the totals.
    pub per_second: bool,
    /// Growth above this many percent sets [`Outcome::is_above_threshold`].
    pub threshold_percent: Option<f64>,
    /// How many rows the table has.
    pub limit: usize,
    /// How the table is written. `None` draws a differential flame graph instead.
    pub format: Option<Format>,
}

impl Diff {
    /// A table of off-CPU time by stack.
    pub fn new(before: Vec<Input>) -> Self {
        let (by, weight, per_second, threshold_percent) = Default::default();
        Self {
            before,
            by,
            weight,
            per_second,
            threshold_percent,
            limit: 30,
            format: Some(Format::Table),
        }
    }
}

struct Side {
    analysis: Analysis,
    profile: Profile,
    /// What turns a total into what is compared.
    scale: f64,
    /// Without lost time, which is no growth.
    total: u64,
}

type Pair = [u64; 2];

pub fn write(query: &Query, diff: &Diff, out: &mut dyn Write) -> Result<Outcome, Error> {
    if !matches!(diff.by, By::Stack | By::Function | By::Reason) {
        return Err(Error::Usage(
            "ids differ between recordings; compare --by stack, function or reason".into(),
        ));
    } else if diff.weight == Weight::Count && diff.per_second {
        return Err(Error::Usage("--per-second compares times; leave out --weight count".into()));
    } else if diff.before.contains(&Input::Stdin) && query.inputs.contains(&Input::Stdin) {
        return Err(Error::Usage("standard input can be read only once; give `-` once".into()));
    }
    let sides = [Side::new(query, diff, &diff.before)?, Side::new(query, diff, &query.inputs)?];
    let totals = [0, 1].map(|side| sides[side].total);
    // What only one side has is the very thing to show.
    if totals == [0, 0] {
        sides[1].analysis.require_match(false)?;
    }
    let mut outcome = Outcome { is_whole: true, ..Outcome::default() };
    for (side, name) in sides.iter().zip(["before", "after"]) {
        let own = side.analysis.outcome(&Quality::of(&side.analysis, &side.profile));
        outcome.warnings.extend(own.warnings.iter().map(|warning| format!("{name}: {warning}")));
        outcome.is_whole &= own.is_whole;
    }
    outcome.warnings.extend(uneven_names(&sides, query.stacks.lines));
    let verdict = format!(
        "{}{} went from {} to {} ({})",
        diff.weight.noun(),
        if diff.per_second { " in each second" } else { "" },
        diff.amount(totals[0]),
        diff.amount(totals[1]),
        growth_text(totals)
    );
    if let Some(limit) = diff.threshold_percent.filter(|&limit| growth(totals) * 100.0 > limit) {
        outcome.is_above_threshold = true;
        outcome.warnings.push(format!("{verdict}, which is more than {limit}%"));
    }
    match diff.format {
        Some(format) => render::write_page(&table(&sides, diff, &verdict), format, out)?,
        None => draw(&sides, diff, &verdict, out)?,
    }
    Ok(outcome)
}

/// A debug file for only one build makes the same code look gone and new.
fn uneven_names(sides: &[Side; 2], has_lines: bool) -> impl Iterator<Item = String> {
    // For each module's file name: it has a debug file, and it needs one.
    let [before, after] = sides.each_ref().map(|Side { analysis, profile, .. }| {
        let state = |(module, (_, unnamed))| {
            let debug_file = analysis.stacks.debug_file(module);
            let has = debug_file.is_some_and(|found| found.file.has_dwarf);
            (analysis.file_name(module), (has, !has && (has_lines || unnamed > Nanos::ZERO)))
        };
        Quality::of(analysis, profile).modules.into_iter().map(state).collect::<BTreeMap<_, _>>()
    });
    before.into_iter().filter_map(move |(module, state)| {
        let side = match (state, after.get(&module)?) {
            ((_, true), (true, _)) => "earlier",
            ((true, _), (_, true)) => "later",
            _ => return None,
        };
        Some(format!(
            "only the {side} {} lacks a debug file, so its stacks will not match; give it with --debug-dir",
            printable(&module)
        ))
    })
}

impl Side {
    fn new(query: &Query, diff: &Diff, inputs: &[Input]) -> Result<Self, Error> {
        let mut query = Query { inputs: inputs.to_vec(), ..query.clone() };
        query.stacks.hides_addresses = !query.stacks.offsets;
        query.stacks.hides_inlined = !query.stacks.lines;
        let mut profile = diff.by.profile();
        let analysis = Analysis::run(&query, &mut [&mut profile])?;
        let scale = if diff.per_second { 1e9 / analysis.duration().0.max(1) as f64 } else { 1.0 };
        let entries = profile.entries().filter(|of| {
            of.kind.activity != crate::estimate::Activity::Lost
                && diff.weight.takes(of.kind.activity)
        });
        let total = entries
            .fold(0, |total: u64, entry| total.saturating_add(diff.weight.of(entry.sums.whole)));
        let mut side = Self { analysis, profile, scale, total };
        side.total = side.scaled(total);
        Ok(side)
    }

    fn scaled(&self, amount: u64) -> u64 {
        if self.scale == 1.0 { amount } else { (amount as f64 * self.scale).round() as u64 }
    }
}

impl Diff {
    fn amount(&self, amount: u64) -> String {
        if self.weight == Weight::Count { grouped(amount) } else { Nanos(amount).to_string() }
    }

    fn change(&self, [before, after]: Pair) -> String {
        let sign = ["-", "", "+"][(after.cmp(&before) as isize + 1) as usize];
        format!("{sign}{}", self.amount(after.abs_diff(before)))
    }
}

/// Infinite for what is new.
fn growth([before, after]: Pair) -> f64 {
    if before == after { 0.0 } else { (after as f64 - before as f64) / before as f64 }
}

fn growth_text(pair: Pair) -> String {
    match pair {
        [0, (1..)] => "new".to_owned(),
        [(1..), 0] => "gone".to_owned(),
        _ => format!("{:+.1}%", growth(pair) * 100.0),
    }
}

fn table(sides: &[Side; 2], diff: &Diff, verdict: &str) -> Vec<Block> {
    let mut pairs = BTreeMap::<(String, Vec<Rc<str>>), Pair>::new();
    for (position, side) in sides.iter().enumerate() {
        for row in top::rows(&side.analysis, &side.profile, diff.by, diff.weight).0 {
            let sum = &mut pairs.entry((row.key.name, row.key.frames)).or_default()[position];
            *sum = sum.saturating_add(side.scaled(diff.weight.of(row.sums.whole)));
        }
    }
    let mut rows: Vec<_> = pairs.into_iter().collect();
    let count = rows.len();
    // The largest changes either way are kept, and then the worst comes first.
    rows.sort_by_key(|(_, [before, after])| std::cmp::Reverse(after.abs_diff(*before)));
    rows.truncate(diff.limit);
    rows.sort_by_key(|&(_, [before, after])| i128::from(before) - i128::from(after));

    let unit = match (diff.weight, diff.per_second) {
        (Weight::Count, _) => "waits",
        (_, true) => "ns_per_second",
        (_, false) => "ns",
    };
    let amount = |amount: u64| Cell::Shown(amount.into(), diff.amount(amount));
    let table = TableOf::new("diff", &rows)
        .column(&format!("change_{unit}"), "change", |&(_, pair)| {
            Cell::Shown(
                pair[1].cast_signed().wrapping_sub(pair[0].cast_signed()).into(),
                diff.change(pair),
            )
        })
        .data("growth", |&(_, pair)| {
            Some(growth(pair)).filter(|growth| growth.is_finite()).map(Cell::Share)
        })
        .shown("", |&(_, pair)| Cell::Shown(0.into(), growth_text(pair)))
        .column(&format!("before_{unit}"), "before", |&(_, [before, _])| amount(before))
        .column(&format!("after_{unit}"), "after", |&(_, [_, after])| amount(after));
    let table = match diff.by {
        By::Stack => table.column("comm", "thread", |((name, _), _)| name.as_str()).column(
            "stack",
            "",
            |((_, frames), _)| Cell::Frames(frames.iter().map(ToString::to_string).collect()),
        ),
        by => table.column(by.noun(), by.noun(), |((name, _), _)| name.as_str()),
    };
    let note = format!(
        "In all, {verdict}. The {} largest of {} changes by {}:",
        rows.len(),
        grouped(count as u64),
        diff.by.noun()
    );
    vec![Block::Note(note), table.finish()]
}

fn draw(sides: &[Side; 2], diff: &Diff, verdict: &str, out: &mut dyn Write) -> Result<(), Error> {
    if sides[1].total == 0 {
        return Err(Error::NotRecorded(
            "the later trace has no such time to draw; leave out -o for a table",
        ));
    }
    let lines = sides.each_ref().map(|side| {
        let mut lines = side.analysis.lines(&side.profile, diff.weight, false);
        lines.iter_mut().for_each(|line| line.weight = side.scaled(line.weight));
        lines
    });
    let heading = Heading {
        title: format!("In all, {verdict}"),
        subtitle: "Widths are those of the later trace. Red leaves grew and blue ones shrank; what is gone is not drawn.".into(),
        counts: diff.weight == Weight::Count,
    };
    Ok(flamegraph::write_difference(&lines, &heading, out)?)
}
