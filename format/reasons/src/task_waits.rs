//! Says why a goroutine or an async task waits, and whether it is serving a request.

use std::sync::LazyLock;

use crate::patterns::Patterns;
use crate::runtimes::RUNTIMES;

static RULES: LazyLock<Vec<(TaskWait, Patterns)>> = LazyLock::new(|| {
    let all = RUNTIMES.into_iter().flat_map(|runtime| runtime.task_waits);
    all.map(|&(name, patterns)| (TaskWait(name), Patterns::new(patterns))).collect()
});
static HANDLERS: Patterns = Patterns::with_runtimes(|runtime| runtime.handlers, &[]);
static STREAM_READS: Patterns = Patterns::with_runtimes(|runtime| runtime.stream_reads, &[]);

/// The reason, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskWait(pub &'static str);

impl TaskWait {
    /// It could run.
    pub const CPU: Self = Self("cpu");
    /// It awaits a future that no rule knows, or waits in some other way.
    pub const OTHER: Self = Self("other");

    /// `text` is a [`user_text`](crate::user_text).
    pub fn of(text: &[u8]) -> Self {
        RULES
            .iter()
            .find(|(_, patterns)| patterns.is_match(text))
            .map_or(Self::OTHER, |(wait, _)| *wait)
    }
}

/// Whether a framework runs this stack only while it serves a request.
pub fn is_request_handler(text: &[u8]) -> bool {
    HANDLERS.is_match(text)
}

/// Whether it waits for data from a connection that the trace does not name.
pub fn reads_a_stream(text: &[u8]) -> bool {
    STREAM_READS.is_match(text)
}
