//! One span, and the counts of those that are none.

use crate::base::ids::{GroupIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::requests::request::TimeParts;
use crate::model::catalog::Catalog;
use crate::query::span::SpanId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpanKind {
    /// Between the probes of `--span`.
    Marked,
    /// From the arrival of a request to the end of its answer.
    Served,
    /// From one wait for work to the next.
    Busy,
    /// From the first send of a request to the end of its answer.
    Called,
}

impl SpanKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Marked => "marked",
            Self::Served => "served",
            Self::Busy => "busy",
            Self::Called => "called",
        }
    }
}

/// What else is known of a span.
#[derive(Clone, Copy)]
pub struct SpanDetail<'a> {
    /// They add up to its length.
    pub parts: &'a TimeParts,
    pub is_inferred: bool,
    pub is_unanswered: bool,
}

impl<'a> SpanDetail<'a> {
    pub fn of(parts: &'a TimeParts) -> Self {
        Self { parts, is_inferred: false, is_unanswered: false }
    }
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
    /// Its connection multiplexes or streams.
    Untimed,
}

/// What a search for spans comes upon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Span(Span),
    /// An end that is missing is taken to be the other one.
    Flawed(Span, Flaw),
}
