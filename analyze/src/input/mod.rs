//! The first stage: finds the traces, puts them in order, and reads their chunks on another thread.

mod again;
mod files;
mod open;
mod progress;
mod window;

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use offtrace_format::{Chunk, Damage, Item, Nanos, RecordingId, Text};

use crate::{Error, Input};
pub use again::Repeatable;
pub use files::Files;
use open::Trace;
pub use progress::Progress;
pub use window::Window;

/// Enough to keep both threads busy, and few enough to bound memory.
const CHUNKS_AHEAD: usize = 2;

pub enum Piece {
    Chunk(Box<Chunk>),
    Damage {
        path: Text,
        damage: Damage,
    },
    /// A file has been read to its end.
    End {
        path: Text,
        size_bytes: u64,
        is_closed: bool,
    },
}

/// The pieces of all inputs. Dropping it ends the reading.
pub struct Pieces(Receiver<Result<Piece, Error>>);

impl Pieces {
    /// Whole segments outside `window` are skipped.
    pub fn read(inputs: &[Input], window: Window, progress: &Progress) -> Result<Self, Error> {
        let traces = open::in_order(inputs, progress)?;
        let (sender, pieces) = sync_channel(CHUNKS_AHEAD);
        // It is not joined: it may be waiting for standard input when the analysis fails.
        std::thread::Builder::new().name("analyze-read".into()).spawn(move || {
            let mut skipper = Skipper { window, recording: None };
            if let Err(error) =
                traces.into_iter().try_for_each(|trace| send(trace, &mut skipper, &sender))
            {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self(pieces))
    }
}

impl Iterator for Pieces {
    type Item = Result<Piece, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.recv().ok()
    }
}

struct Skipper {
    window: Window,
    /// The recording under way, and the window on its clock.
    recording: Option<(RecordingId, (Nanos, Nanos))>,
}

impl Skipper {
    /// How far the reading may jump from the segment that `chunk` opens.
    fn target(&mut self, chunk: &Chunk) -> Option<Nanos> {
        let header = chunk.header.as_ref()?;
        self.recording.take_if(|(id, _)| *id != header.recording);
        let (_, (from, until)) =
            *self.recording.get_or_insert_with(|| (header.recording, self.window.of(header)));
        if header.start >= until { Some(Nanos::MAX) } else { (header.start < from).then_some(from) }
    }
}

fn send(
    mut trace: Trace,
    skipper: &mut Skipper,
    pieces: &SyncSender<Result<Piece, Error>>,
) -> Result<(), Error> {
    let mut is_closed = false;
    while let Some(item) = trace.next_item()? {
        let piece = match item {
            Item::Chunk(chunk) => {
                is_closed = chunk.closes_trace;
                skipper.target(&chunk).map_or(Ok(()), |time| trace.skip_to(time))?;
                Piece::Chunk(chunk)
            }
            Item::Damage(damage) => Piece::Damage { path: trace.name.clone(), damage },
            _ => continue,
        };
        if pieces.send(Ok(piece)).is_err() {
            return Ok(());
        }
    }
    let size_bytes = trace.offset();
    let _ = pieces.send(Ok(Piece::End { path: trace.name, size_bytes, is_closed }));
    Ok(())
}
