//! The findings of an analysis, led by the stall that fired a trigger.

use super::finding::Finding;
use super::rank::findings;
use super::scan::{Observations, Scanner};
use super::triggered::lead_with;
use crate::base::error::Error;
use crate::compute::analysis::Analysis;
use crate::compute::longest::Extremes;
use crate::compute::trigger::{self, Fired};

#[derive(Default)]
pub struct Diagnosis {
    /// The worst first, but for that of a trigger.
    pub findings: Vec<Finding>,
    pub fired: Option<Fired>,
    pub extremes: Extremes,
}

impl Diagnosis {
    pub fn new(
        analysis: &Analysis,
        scanner: &Scanner,
        (seen, extremes): (Observations, Extremes),
    ) -> Result<Self, Error> {
        let mut findings = findings(analysis, scanner, seen);
        let fired = trigger::fired(analysis, scanner.context, scanner.pools)?;
        fired.map(|fired| lead_with(analysis, scanner, fired, &mut findings)).transpose()?;
        Ok(Self { findings, fired, extremes })
    }
}
