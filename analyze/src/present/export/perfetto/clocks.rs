//! Puts the recordings on one axis: by their joined calls where they have any, and else by their wall clocks.

use offtrace_format::Nanos;

use crate::base::ids::{List, RecordingIx};
use crate::compute::requests::joins::ClockOffset;
use crate::model::catalog::Catalog;

/// For each recording, when it starts on that axis. The earliest does at 0.
pub fn starts(catalog: &Catalog, clocks: &[ClockOffset]) -> List<RecordingIx, Nanos> {
    let mut errors: List<RecordingIx, Option<i128>> =
        catalog.recordings.values().map(|_| None).collect();
    for (first, _) in catalog.recordings.iter() {
        let mut reached = Vec::from_iter(errors[first].is_none().then_some((first, 0)));
        while let Some((at, error)) = reached.pop() {
            if errors[at].is_none() {
                errors[at] = Some(error);
                reached.extend(
                    clocks
                        .iter()
                        .filter(|of| of.caller == at)
                        .map(|of| (of.server, error + of.ahead_ns)),
                );
                reached.extend(
                    clocks
                        .iter()
                        .filter(|of| of.server == at)
                        .map(|of| (of.caller, error - of.ahead_ns)),
                );
            }
        }
    }
    let starts = || {
        catalog
            .recordings
            .iter()
            .map(|(at, of)| i128::from(of.header.start_unix.0) - errors[at].unwrap_or(0))
    };
    let origin = starts().min().unwrap_or(0);
    starts().map(|start| Nanos((start - origin).try_into().unwrap_or(u64::MAX))).collect()
}
