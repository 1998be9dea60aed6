//! The second stage: rebuilds every thread's timeline from the events.

mod census;
mod descriptors;
mod finding;
mod machine;
mod recording;
mod roster;
mod tally;

use offtrace_format::{Chunk, Event, Header, Nanos};

use crate::index::StackIx;
use crate::input::Window;
pub use census::{Census, Outsider, Parts, Process, Recording, Sleeps, Thread};
pub use descriptors::DescriptorNamer;
pub use finding::{Cause, Detail, Finding, Object, Party, Span, Wait, Wake};
use recording::Replay;
pub use tally::Tally;

/// Where a timeline puts what it finds.
#[derive(Default)]
pub struct Output {
    pub census: Census,
    pub tally: Tally,
    pub findings: Vec<Finding>,
    pub wants_runs: bool,
}

/// Follows the recordings of all inputs, one after the other.
pub struct Timeline {
    window: Window,
    replay: Option<Replay>,
    /// The segment under way was read before, from another file.
    is_repeat: bool,
}

impl Timeline {
    pub fn new(window: Window) -> Self {
        Self { window, replay: None, is_repeat: false }
    }

    /// Takes in a chunk's first events. [`feed`](Self::feed) takes those that are returned.
    /// `stacks` translates the segment's stack ids.
    pub fn begin<'a>(
        &mut self,
        chunk: &'a Chunk,
        stacks: &[StackIx],
        out: &mut Output,
    ) -> &'a [Event] {
        if let Some(header) = &chunk.header {
            self.open_segment(header, out);
        }
        let Some(replay) = self.replay.as_mut().filter(|_| !self.is_repeat) else {
            return &[];
        };
        out.tally.add_chunk(chunk);
        replay.begin(chunk, stacks, out)
    }

    pub fn feed(&mut self, events: &[Event], stacks: &[StackIx], out: &mut Output) {
        if let Some(replay) = &mut self.replay {
            replay.feed(events, stacks, out);
        }
    }

    /// Once all events of a chunk that ends at `end` have been fed.
    pub fn advance(&mut self, end: Nanos, out: &mut Output) {
        if let Some(replay) = self.replay.as_mut().filter(|_| !self.is_repeat) {
            replay.advance(end, out);
        }
    }

    pub fn finish(&mut self, out: &mut Output) {
        if let Some(replay) = self.replay.take() {
            replay.finish(out);
        }
    }

    fn open_segment(&mut self, header: &Header, out: &mut Output) {
        self.is_repeat = false;
        match &mut self.replay {
            Some(replay) if replay.is_of(header) => {
                self.is_repeat = !replay.open_segment(header, out);
                out.tally.count_if(self.is_repeat, "repeated_segments");
            }
            _ => {
                self.finish(out);
                let (start, end) = self.window.of(header);
                self.replay = Some(Replay::new(header, Span { start, end }, out));
            }
        }
    }
}
