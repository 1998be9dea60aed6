//! The second stage: rebuilds every thread's timeline from the events.

mod census;
mod descriptors;
mod finding;
mod machine;
mod recording;
mod roster;
mod tally;

use offtrace_format::{Chunk, Event, Header, Nanos, RecordingId};
use rustc_hash::FxHashSet;

use crate::index::StackIx;
use crate::input::Window;
pub use census::{Census, Outsider, Parts, Process, Recording, Sleeps, Thread};
pub use descriptors::DescriptorNamer;
pub use finding::{Cause, Detail, Finding, Object, Party, Span, Wait, Wake};
use recording::{Placement, Replay};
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
    /// Of the segment under way.
    placement: Placement,
    begun: FxHashSet<RecordingId>,
}

impl Timeline {
    pub fn new(window: Window) -> Self {
        Self { window, replay: None, placement: Placement::New, begun: FxHashSet::default() }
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
        let Some(replay) = &mut self.replay else { return &[] };
        // Copies of a segment have the same chunks, so a longer one goes on where the other ended.
        if self.placement == Placement::Latest && !replay.has_passed(chunk.end) {
            self.placement = Placement::New;
        } else if self.placement != Placement::New {
            return &[];
        }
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
        if let Some(replay) = self.replay.as_mut().filter(|_| self.placement == Placement::New) {
            replay.advance(end, out);
        }
    }

    pub fn finish(&mut self, out: &mut Output) {
        if let Some(replay) = self.replay.take() {
            replay.finish(out);
        }
    }

    fn open_segment(&mut self, header: &Header, out: &mut Output) {
        self.placement = match &mut self.replay {
            Some(replay) if replay.is_of(header) => replay.open_segment(header, out),
            _ if !self.begun.insert(header.recording) => Placement::Misplaced,
            _ => {
                self.finish(out);
                let (start, end) = self.window.of(header);
                self.replay = Some(Replay::new(header, Span { start, end }, out));
                Placement::New
            }
        };
        let is_repeat = matches!(self.placement, Placement::Latest | Placement::Repeated);
        out.tally.count_if(is_repeat, "repeated_segments");
        out.tally.count_if(self.placement == Placement::Misplaced, "misplaced_segments");
    }
}
