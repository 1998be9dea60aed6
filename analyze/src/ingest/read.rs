//! Reads one segment, from its file to its slices.

use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;
use std::thread;

use offtrace_format::Chunk;

use super::events::{Dispatcher, is_scheduling};
use super::output::Ingested;
use super::slice::{Slices, Wait};
use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::base::parallel;
use crate::source::index::SegmentEntry;
use crate::source::plan::Purpose;

/// Enough to keep both threads busy, and few enough to stay in the cache.
const CHUNKS_AHEAD: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub window: Interval,
    pub purpose: Purpose,
    pub keeps_runs: bool,
    /// There is a core to spare for decoding the chunks.
    pub decodes_apart: bool,
}

/// `waits` is an empty table, whose memory is used again.
pub fn ingest(
    segment: &SegmentEntry,
    options: Options,
    waits: Vec<Wait>,
) -> Result<Ingested, Error> {
    let SegmentEntry { file, extent } = segment;
    let empty = Ingested {
        time: Interval { start: extent.start, end: extent.start },
        slices: Slices { waits, ..Slices::default() },
        keeps_runs: options.keeps_runs,
        ..Ingested::default()
    };
    let (mut dispatcher, mut result) = (Dispatcher::new(empty, options.window), Ok(()));
    let mut feed = |mut chunk: Box<Chunk>| {
        if options.purpose == Purpose::LastNames {
            chunk.events.retain(|event| !is_scheduling(&event.kind));
        }
        result = dispatcher.feed(*chunk);
        continue_if(result.is_ok())
    };
    let damage = match options.decodes_apart {
        false => file.read_segment(&extent.bytes, feed),
        true => thread::scope(|scope| {
            let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
            let send = move |chunk| continue_if(sender.send(chunk).is_ok());
            let decoder = parallel::spawn(scope, || file.read_segment(&extent.bytes, send))?;
            let _ = chunks.into_iter().try_for_each(&mut feed);
            parallel::join(decoder)
        }),
    }?;
    result.map(|()| Ingested { damage, ..dispatcher.finish() })
}

fn continue_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}
