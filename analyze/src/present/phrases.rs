//! Phrases that several views share.

use offtrace_format::Nanos;

use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::base::words::{counted, frame, percent, shortened, wall_clock};
use crate::compute::common::analysis::Analysis;
use crate::model::catalog::{Catalog, Sleeps};
use crate::stacks::symbolize::labels::Label;

const MAX_TARGET_CHARACTERS: usize = 60;

/// What was recorded, where, when and for how long.
pub fn subject(catalog: &Catalog) -> String {
    let (recordings, hosts, duration) = (&catalog.recordings, catalog.hosts(), catalog.duration());
    let count = counted(recordings.len(), "recording");
    match (recordings.values().next(), hosts.first()) {
        (Some(only), Some(host)) if recordings.len() == 1 => {
            let target = only.shareable_target();
            let start = wall_clock(only.unix_time(only.analyzed().start), 0);
            format!(
                "{} on {host}, {duration} from {start}",
                shortened(&target, MAX_TARGET_CHARACTERS)
            )
        }
        (_, Some(host)) if hosts.len() == 1 => format!("{count} on {host}, {duration} in all"),
        _ => format!("{count} on {} hosts, {duration} in all", hosts.len()),
    }
}

/// Says how far blocked time is told from run-queue time.
pub fn wakeup_note(analysis: &Analysis) -> String {
    let Sleeps { woken, ended } = analysis.sleeps();
    let cause = if woken < ended { paused_wakeups(analysis) } else { "" };
    match (woken, ended) {
        (_, 0) => "No blocked wait came to an end.".to_owned(),
        (0, _) => format!("No wake-ups were recorded, so run-queue time counts as blocked.{cause}"),
        _ => {
            let part = percent(woken as f64 / ended as f64);
            format!("{part} of the waits that ended had a recorded wake-up.{cause}")
        }
    }
}

/// For a view that has a row for the time without a wake-up.
pub const UNENDED_WAITS: &str = "A wait that had not ended has no wake-up either.";

fn paused_wakeups(analysis: &Analysis) -> &'static str {
    let was_paused = analysis.model.counts.count_of("wakeups_paused_ms") > 0;
    if was_paused { " Wake-ups were paused by the rate limit." } else { "" }
}

/// A stall lasts up to the end of what is analyzed.
pub fn goes_on(catalog: &Catalog, thread: ThreadIx, time: Interval) -> bool {
    time.end >= catalog.recording_of(thread).analyzed().end
}

/// An offset into the recording, exact enough to be given to `--from`.
pub fn offset_text(offset: Nanos) -> String {
    format!("{}.{:06}s", offset.0 / 1_000_000_000, offset.0 % 1_000_000_000 / 1000)
}

/// A stack as one text.
pub fn joined<'a>(labels: impl IntoIterator<Item = &'a Label>, separator: &str) -> String {
    labels.into_iter().map(|label| frame(&label.text)).collect::<Vec<_>>().join(separator)
}
