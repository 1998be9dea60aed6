//! What `path` is asked.

use offtrace_format::Nanos;

use super::span::SpanId;
use super::wall_clock::WallClock;

/// Which critical path to follow. By default it is that of the one thread that the filters select,
/// or of the stall that fired a trigger, or of the launched command, or else of the worst stall.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CriticalPath {
    /// That of the wait at this time, counted from the first input's start.
    pub at: Option<Nanos>,
    /// That of the wait at this moment. It takes the place of `at`.
    pub at_clock: Option<WallClock>,
    /// That of this span. It takes the place of both.
    pub span: Option<SpanId>,
}
