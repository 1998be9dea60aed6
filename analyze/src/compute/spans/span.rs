//! One span, and the counts of those that are none.

use crate::base::ids::{GroupIx, ThreadIx};
use crate::base::interval::Interval;
use crate::model::catalog::Catalog;
use crate::query::span::SpanId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub group: GroupIx,
    pub thread: ThreadIx,
    pub time: Interval,
}

impl Span {
    pub fn id(&self, catalog: &Catalog) -> SpanId {
        span_id(catalog, self.thread, self.time)
    }
}

pub fn span_id(catalog: &Catalog, thread: ThreadIx, time: Interval) -> SpanId {
    let start = catalog.recording_of(thread).since_start(time.start);
    SpanId { tid: catalog.threads[thread].tid, start, length: time.length() }
}

/// Why marks or idle waits make no span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It lies inside another of its group.
    Nested,
    /// It has only a start, or only an end.
    Unfinished,
    /// Records were lost between its ends.
    Lost,
}

/// What a search for spans comes upon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Span(Span),
    /// An end that is missing is taken to be the other one.
    Flawed(Span, Flaw),
}
