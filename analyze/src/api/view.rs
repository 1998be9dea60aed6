//! The views that a query can ask for.

use crate::query::choices::{By, Export, Format, Weight};
use crate::query::diff::Diff;

/// One way to look at a trace. Each is a subcommand of `analyze`.
#[derive(Clone, Debug)]
pub struct View(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Summary,
    Folded { weight: Weight, wakers: bool },
    Flamegraph { weight: Weight, wakers: bool },
    Top { by: By, weight: Weight, limit: usize, format: Format },
    Longest { limit: usize, format: Format },
    Threads(Format),
    Processes(Format),
    Histogram(Format),
    Why(Format),
    Info(Format),
    Dump,
    Report(Weight),
    Diff(Diff),
    Export(Export),
}

impl View {
    /// One screen: time by reason, the stacks that matter, and what is behind the largest.
    pub fn summary() -> Self {
        Self(Kind::Summary)
    }

    /// One line for each stack, in microseconds; with `wakers`, followed by the waker's stack.
    pub fn folded(weight: Weight, wakers: bool) -> Self {
        Self(Kind::Folded { weight, wakers })
    }

    /// The same as an SVG flame graph.
    pub fn flamegraph(weight: Weight, wakers: bool) -> Self {
        Self(Kind::Flamegraph { weight, wakers })
    }

    /// The `limit` largest sums of time.
    pub fn top(by: By, weight: Weight, limit: usize, format: Format) -> Self {
        Self(Kind::Top { by, weight, limit, format })
    }

    /// The `limit` longest single waits.
    pub fn longest(limit: usize, format: Format) -> Self {
        Self(Kind::Longest { limit, format })
    }

    /// Each thread's waits and the four parts of its time.
    pub fn threads(format: Format) -> Self {
        Self(Kind::Threads(format))
    }

    /// The tree of processes.
    pub fn processes(format: Format) -> Self {
        Self(Kind::Processes(format))
    }

    /// The lengths of waits and of run-queue delays.
    pub fn histogram(format: Format) -> Self {
        Self(Kind::Histogram(format))
    }

    /// What the wakers were doing during the waits, to the head of each chain.
    pub fn why(format: Format) -> Self {
        Self(Kind::Why(format))
    }

    /// What the trace holds, and what is wrong with it.
    pub fn info(format: Format) -> Self {
        Self(Kind::Info(format))
    }

    /// Every event, one on each line. Only the filters on ids and time apply.
    pub fn dump() -> Self {
        Self(Kind::Dump)
    }

    /// One HTML page that needs no network. `weight` is that of its flame graph and top tables.
    pub fn report(weight: Weight) -> Self {
        Self(Kind::Report(weight))
    }

    /// What has changed since earlier inputs.
    pub fn diff(diff: Diff) -> Self {
        Self(Kind::Diff(diff))
    }

    /// A file for another program.
    pub fn export(export: Export) -> Self {
        Self(Kind::Export(export))
    }
}
