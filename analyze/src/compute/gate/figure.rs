//! One number of each run, and whether its change could be noise.

use std::rc::Rc;

use crate::compute::profiles::diff::{Pair, growth};
use crate::model::totals::Sum;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Waits,
    NotIdle,
    /// By the frames that tell the most.
    Place(Vec<Rc<str>>),
    /// Those that are not judged one by one.
    OtherPlaces,
    Spans(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Total,
    Mean,
    P99,
    /// Without the time spent waiting for a CPU, also through other threads.
    BlockedTotal,
    BlockedMean,
}

/// Why growth beyond the threshold does not show that the build is slower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Explanation {
    Negligible,
    BusyMachine,
    /// The mean grew, and the sum fell.
    FewerWaits,
    /// A closed loop went round more often.
    MoreWork,
    /// Waits moved here from another place. A slower and a faster closed loop both look so.
    Shifted,
}

/// One number of each run, before and after.
#[derive(Clone, Debug)]
pub struct Figure {
    pub subject: Subject,
    pub statistic: Statistic,
    pub runs: [Vec<u64>; 2],
    /// The waits or spans of all runs.
    pub sums: [Sum; 2],
    pub explanation: Option<Explanation>,
}

impl Figure {
    pub fn new(
        subject: Subject,
        statistic: Statistic,
        runs: [Vec<u64>; 2],
        sums: [Sum; 2],
    ) -> Self {
        Self { subject, statistic, runs, sums, explanation: None }
    }

    pub fn medians(&self) -> Pair {
        self.runs.clone().map(median)
    }

    pub fn growth(&self) -> f64 {
        growth(self.medians())
    }

    pub fn has_several_runs(&self) -> bool {
        self.runs.iter().map(Vec::len).sum::<usize>() > 2
    }

    /// Runs of one program would differ like this more than once in twenty times, by a one-sided
    /// t-test on the logarithms. With one run on each side, nothing tells.
    pub fn may_be_noise(&self) -> bool {
        let [(count, mean, squares), (later_count, later_mean, later_squares)] =
            self.runs.each_ref().map(|runs| {
                let logs = || runs.iter().map(|&run| (run as f64).ln_1p());
                let mean = logs().sum::<f64>() / runs.len() as f64;
                (runs.len() as f64, mean, logs().map(|log| (log - mean).powi(2)).sum::<f64>())
            });
        let freedom = count + later_count - 2.0;
        let error =
            ((squares + later_squares) / freedom * (1.0 / count + 1.0 / later_count)).sqrt();
        // Student's quantile, to within 2% from two degrees of freedom on.
        let critical = 1.645 + 1.52 / freedom + 2.0 / freedom.powi(2);
        self.has_several_runs() && (later_mean - mean).abs() <= critical * error
    }
}

pub fn median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    let middle = |at: usize| values.get(at / 2).copied().unwrap_or(0);
    middle(values.len().saturating_sub(1)).midpoint(middle(values.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_what_the_runs_do_not_spread_over() {
        for (before, after, is_noise) in [
            (&[100, 101, 99][..], &[120, 119, 122][..], false),
            (&[100, 160, 70], &[120, 190, 90], true),
            (&[100, 100, 100], &[200, 200, 900], false),
            (&[100, 100, 100], &[100, 100, 900], true),
            (&[100, 104, 96, 102], &[150], false),
            (&[100, 140, 70, 102], &[150], true),
            (&[100], &[101], false),
        ] {
            let (runs, sums) = ([before.to_vec(), after.to_vec()], Default::default());
            let figure = Figure::new(Subject::Waits, Statistic::Total, runs, sums);
            assert_eq!(figure.may_be_noise(), is_noise, "{before:?} {after:?}");
        }
    }
}
