//! What changed from one set of inputs to another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use offtrace_format::Nanos;

use super::flame::{FlameGraph, flame_graph};
use super::lines::lines;
use super::profile::{Key, Profile};
use super::quality::{ModuleTime, Quality};
use super::top;
use crate::base::error::Error;
use crate::compute::common::activity::{Activity, weigh};
use crate::compute::common::analysis::Analysis;
use crate::model::totals::{Sum, Sums};
use crate::query::choices::Metric;
use crate::query::diff::Diff;

/// Before and after.
pub type Pair = [u64; 2];

pub struct DiffSide<'a> {
    pub analysis: &'a Analysis<'a>,
    pub quality: Quality,
    /// Without lost time, which is no growth.
    pub total: u64,
    pub profile: Profile,
    /// What turns a total into what is compared.
    scale: f64,
}

#[derive(Default)]
pub struct Change {
    pub amounts: Pair,
    /// The time with estimated stacks, unscaled.
    pub estimated: [Nanos; 2],
    /// The waits, unscaled.
    pub sums: [Sum; 2],
}

impl Change {
    /// Where single waits are judged, it is what the earlier ones would add at the later mean.
    fn size(&self, diff: &Diff) -> i128 {
        let [before, after] = self.amounts.map(i128::from);
        match (diff.metric, self.sums[1].mean()) {
            (Metric::Mean | Metric::P99, Some(mean)) if before > 0 => {
                i128::from(mean.0) * i128::from(self.sums[0].count) - before
            }
            _ => after - before,
        }
    }
}

/// What the two sides' rows are matched by.
type NameAndFrames = (String, Vec<Rc<str>>);

pub struct Changes {
    /// The largest either way. The worst comes first.
    pub rows: Vec<(NameAndFrames, Change)>,
    /// With those past the limit.
    pub row_count: usize,
}

impl<'a> DiffSide<'a> {
    pub fn new(analysis: &'a Analysis<'a>, diff: &Diff) -> Result<Self, Error> {
        let profile = top::profile_for(analysis, diff.by)?;
        let scale =
            if diff.per_second { 1e9 / analysis.catalog.duration().0.max(1) as f64 } else { 1.0 };
        let quality = Quality::of(analysis, &profile);
        let mut side = Self { analysis, quality, total: 0, profile, scale };
        let weights = side.compared_rows(diff).map(|(_, sums)| weigh(sums.whole, diff.weight));
        side.total = side.scaled(weights.fold(0, u64::saturating_add));
        Ok(side)
    }

    pub fn compared_rows(&self, diff: &Diff) -> impl Iterator<Item = (Key, Sums)> {
        let rows = self.profile.rows();
        rows.filter(|(key, _)| key.activity != Activity::Lost && key.activity.has(diff.weight))
    }

    fn scaled(&self, amount: u64) -> u64 {
        if self.scale == 1.0 { amount } else { (amount as f64 * self.scale).round() as u64 }
    }
}

/// Infinite for what is new.
pub fn growth([before, after]: Pair) -> f64 {
    if before == after { 0.0 } else { (after as f64 - before as f64) / before as f64 }
}

pub fn changes(sides: &[DiffSide; 2], diff: &Diff) -> Changes {
    let mut changes = BTreeMap::<_, Change>::new();
    for (position, side) in sides.iter().enumerate() {
        for (key, row) in
            top::top(side.analysis, &side.profile, diff.by, diff.weight, usize::MAX).rows
        {
            let change = changes.entry((key.name, key.frames)).or_default();
            let amount = side.scaled(weigh(row.sums.whole, diff.weight));
            change.amounts[position] = change.amounts[position].saturating_add(amount);
            change.estimated[position] += row.estimated;
            change.sums[position] += row.sums.whole;
        }
    }
    let (row_count, mut rows) = (changes.len(), Vec::from_iter(changes));
    rows.sort_by_key(|(_, change)| Reverse(change.size(diff).unsigned_abs()));
    rows.truncate(diff.limit);
    rows.sort_by_key(|(_, change)| Reverse(change.size(diff)));
    Changes { rows, row_count }
}

/// Estimated stacks are not set apart, or another share of them would look like a change.
pub fn flame(sides: &[DiffSide; 2], diff: &Diff) -> FlameGraph {
    flame_graph(sides.iter().enumerate().flat_map(|(position, side)| {
        lines(&side.profile, diff.weight, false).into_iter().map(move |line| {
            let mut weights = [0; 2];
            weights[position] = side.scaled(line.weight);
            (line.unmarked().labels(side.analysis), weights)
        })
    }))
}

/// The modules that need a debug file on one side and have one on the other, each with the side
/// that lacks it. There the same code looks gone and new.
pub fn unevenly_named(sides: &[DiffSide; 2]) -> Vec<(String, usize)> {
    let [before, after] = sides.each_ref().map(|side| {
        let stacks = side.analysis.stacks;
        let state = |(&module, time): (_, &ModuleTime)| {
            let has_dwarf = stacks.debug_file(module).is_some_and(|found| found.file.has_dwarf);
            let needs_dwarf = stacks.options().lines || time.unnamed > Nanos::ZERO;
            (stacks.file_name(module), (has_dwarf, needs_dwarf))
        };
        side.quality.modules.iter().map(state).collect::<BTreeMap<_, _>>()
    });
    let lacking = |(module, state)| match (state, after.get(&module)?) {
        ((false, true), (true, _)) => Some((module, 0)),
        ((true, _), (false, true)) => Some((module, 1)),
        _ => None,
    };
    before.into_iter().filter_map(lacking).collect()
}
