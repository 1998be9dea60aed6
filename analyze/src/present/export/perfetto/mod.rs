//! A Perfetto trace: the scheduler's events, and a track of slices for each thread.

mod clocks;
mod occupants;
mod scheduler;
mod tracks;

use std::io::Write;

use crate::base::error::Error;
use crate::compute::common::analysis::Analysis;
use crate::compute::requests::joins::Joins;

/// Returns a warning, if there is one.
pub fn write(
    analysis: &Analysis,
    joins: &Joins,
    out: &mut dyn Write,
) -> Result<Option<String>, Error> {
    let (catalog, recordings) = (analysis.catalog, &analysis.catalog.recordings);
    tracks::write(
        analysis,
        clocks::starts(catalog, &joins.clocks(catalog)),
        &joins.calls(catalog),
        out,
    )?;
    if recordings.len() > 1 {
        return Ok(Some("Perfetto has one set of CPUs and tids, so several recordings get no CPU tracks or thread states; export one at a time for those".into()));
    }
    scheduler::write(analysis, out).map(|()| None)
}
