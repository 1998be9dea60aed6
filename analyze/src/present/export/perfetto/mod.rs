//! A Perfetto trace: the scheduler's events, and a track of slices for each thread.

mod scheduler;
mod tracks;

use std::io::Write;

use crate::base::error::Error;
use crate::compute::analysis::Analysis;

/// Returns a warning, if there is one.
pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<Option<String>, Error> {
    let recordings = &analysis.catalog.recordings;
    // The wall clock at the earliest recording's start is time 0.
    let origin = recordings.values().map(|of| of.header.start_unix).min().unwrap_or_default();
    tracks::write(analysis, origin, out)?;
    if recordings.len() > 1 {
        return Ok(Some("Perfetto has one set of CPUs and tids, so several recordings get no CPU tracks or thread states; export one at a time for those".into()));
    }
    scheduler::write(analysis, out).map(|()| None)
}
