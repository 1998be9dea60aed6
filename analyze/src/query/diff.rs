//! What `diff` is asked.

use super::choices::{By, Format, Metric, Weight};
use super::options::Input;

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
    /// Growth above this many percent sets [`Outcome::is_above_threshold`](crate::Outcome::is_above_threshold).
    pub threshold_percent: Option<f64>,
    /// What the threshold judges. Each recording is a run, and growth within their noise passes.
    pub metric: Metric,
    /// How many rows the table has.
    pub limit: usize,
    /// How the table is written. `None` draws a differential flame graph instead.
    pub format: Option<Format>,
}

impl Diff {
    /// A table of off-CPU time by stack.
    pub fn new(before: Vec<Input>) -> Self {
        let (by, weight, per_second, threshold_percent, metric) = Default::default();
        Self {
            before,
            by,
            weight,
            per_second,
            threshold_percent,
            metric,
            limit: 30,
            format: Some(Format::Table),
        }
    }
}
