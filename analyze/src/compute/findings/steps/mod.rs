//! What sets the time of a build or a script. Each detector is one file.

mod many_steps;
mod serial_step;

use super::finding::Finding;
use crate::compute::common::analysis::Analysis;
use crate::compute::path::jobs::Jobs;

/// `jobs` is the critical path of a launched command.
pub fn detect(analysis: &Analysis, jobs: Option<&Jobs>) -> Option<Finding> {
    jobs.and_then(|jobs| serial_step::detect(analysis, jobs))
        .or_else(|| many_steps::detect(analysis))
}
