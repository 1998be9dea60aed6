//! What `diff` is asked.

use super::choices::{By, Format, Metric, Weight};
use super::options::Input;

/// A comparison of a query's inputs with earlier ones, under the same filters.
#[derive(Clone, Debug)]
pub struct Diff {
    /// The earlier inputs.
    pub before: Vec<Input>,
    /// [`By::Stack`], [`By::Function`], [`By::Reason`] or [`By::Program`].
    pub by: By,
    /// What is compared.
    pub weight: Weight,
    /// Compare what each second of a recording holds, and not the totals.
    pub per_second: bool,
    /// Growth above this many percent is a regression. It asks for a [`Verdict`].
    pub threshold_percent: Option<f64>,
    /// What the threshold judges. Each recording is a run.
    pub metric: Metric,
    /// How many rows the table has.
    pub limit: usize,
    /// How the table is written. `None` draws a differential flame graph instead.
    pub format: Option<Format>,
}

/// Whether the later inputs are slower than [`Diff::threshold_percent`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They are not.
    Pass,
    /// They are.
    Regression,
    /// The traces cannot tell. The warnings say why.
    Inconclusive,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Regression => "regression",
            Self::Inconclusive => "inconclusive",
        }
    }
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
