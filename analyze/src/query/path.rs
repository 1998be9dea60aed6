//! What `path` is asked.

use super::moment::Moment;
use super::span::SpanId;

/// Which critical path to follow.
#[derive(Clone, Debug, Default)]
pub enum CriticalPath {
    /// That of the one thread that the filters select, or of the stall that fired a trigger, or of
    /// the launched command, or else of the worst stall.
    #[default]
    Auto,
    /// That of the wait at this time.
    At(Moment),
    /// That of this span.
    Span(SpanId),
}
