//! `dump`: every event.

use std::io::Write;

use super::results::Outcome;
use crate::base::error::Error;
use crate::compute::tables::events::{Entry, EventLog};
use crate::present::{views, warnings};
use crate::query::options::{Input, Query};
use crate::source::index::Source;
use crate::source::stream::Stream;

pub fn write(query: &Query, out: &mut dyn Write) -> Result<Outcome, Error> {
    let mut log = EventLog::new(query)?;
    let take = &mut |entry: Entry| Ok(views::dump::write(entry, out)?);
    match &query.inputs[..] {
        // One trace needs no sorting, so a pipe is shown while it is being written.
        [only] if !matches!(only, Input::Path(path) if path.is_dir()) => {
            let Stream { name, bytes, preamble_bytes, .. } = Stream::open(only)?;
            log.read((&name, preamble_bytes), bytes, take)?;
        }
        inputs => {
            for file in Source::open(inputs)?.files {
                log.read((&file.name, file.preamble_bytes), file.open_at(0)?, take)?;
            }
        }
    }
    let filter = &query.filter;
    if !log.any_selected
        && (!filter.pids.is_empty() || !filter.tids.is_empty() || filter.has_window())
    {
        return Err(Error::NoMatch(
            "no event matches the filters; `analyze threads` lists the ids".into(),
        ));
    }
    let mut warnings = warnings::of_files(&log.flaws);
    warnings.extend(warnings::of_zone(&log.window));
    warnings.extend(
        log.any_lost.then(|| "events were lost; record with a larger --buffer-size".into()),
    );
    Ok(Outcome { warnings, is_whole: log.flaws.are_complete() && !log.any_lost, verdict: None })
}
