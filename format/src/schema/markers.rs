//! What the user asked the recorder to watch for: the ends of spans, and stalls.

use bincode::{Decode, Encode};

use super::Nanos;

/// See [`EventKind::Mark`](super::EventKind::Mark).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Mark {
    /// Which of the header's options called `span`, from 0. Each is `NAME=START,END`.
    pub span: u32,
    /// It is the span's end, and not its start.
    pub is_end: bool,
}

/// See [`EventKind::MarksLost`](super::EventKind::MarksLost). Any thread's marks may be missing
/// from the event's time on. The same holds during a loss of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MarksLost {
    /// From this time on, marks arrived again.
    pub until: Nanos,
    /// How many were dropped, or 0 if that is not known.
    pub count: u64,
}

/// What a [`Trigger`] watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct TriggerKind(pub u8);

impl TriggerKind {
    /// A wait that is not idle.
    pub const WAIT: Self = Self(0);
    /// Time on the run queue, or throttled.
    pub const CPU: Self = Self(1);
    /// A span.
    pub const SPAN: Self = Self(2);

    /// Its name in `--trigger`.
    pub fn name(self) -> &'static str {
        ["wait", "cpu", "span"].get(usize::from(self.0)).unwrap_or(&"unknown")
    }
}

/// See [`EventKind::Trigger`](super::EventKind::Trigger). The stall may have ended by the event's
/// time, or go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Trigger {
    /// What was too long.
    pub kind: TriggerKind,
    /// When it began.
    pub since: Nanos,
    /// The length that it passed.
    pub limit: Nanos,
}
