//! Reads one segment, from its file to its slices.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;
use std::thread;

use offtrace_format::{Chunk, Fault, Nanos};

use super::events::Dispatcher;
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
    pub min_run: Nanos,
    pub keeps_socket_events: bool,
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
        min_run: options.min_run,
        keeps_socket_events: options.keeps_socket_events,
        ..Ingested::default()
    };
    let dispatcher = Dispatcher::new(empty, options.window, options.purpose == Purpose::LastNames);
    let (dispatcher, mut result) = (RefCell::new(dispatcher), Ok(()));
    let feed_events = |chunk: &Chunk| dispatcher.borrow_mut().feed_events(chunk);
    let mut feed = |chunk: Box<Chunk>| {
        feed_events(&chunk);
        result = dispatcher.borrow_mut().feed_chunk(*chunk);
        continue_if(result.is_ok())
    };
    let damage = match options.decodes_apart {
        false => file.read_segment_with(
            &extent.bytes,
            |reader| reader.read_in_batches(feed_events),
            feed,
        ),
        true => thread::scope(|scope| {
            let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
            let send = move |chunk| continue_if(sender.send(chunk).is_ok());
            let decoder = parallel::spawn(scope, || file.read_segment(&extent.bytes, send))?;
            let _ = chunks.into_iter().try_for_each(&mut feed);
            parallel::join(decoder)
        }),
    }?;
    let mut ingested = result.map(|()| dispatcher.into_inner().finish())?;
    if !options.decodes_apart
        && damage
            .as_ref()
            .is_some_and(|of| matches!(of.fault, Fault::Malformed(_) | Fault::TooLarge(_)))
    {
        // Batches of the bad chunk may have been taken in. Whole chunks are checked first.
        ingested.slices.waits.clear();
        return ingest(segment, Options { decodes_apart: true, ..options }, ingested.slices.waits);
    }
    Ok(Ingested { damage, ..ingested })
}

fn continue_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}
