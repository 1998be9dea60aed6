//! The views that a query can ask for.

use crate::query::choices::{By, Export, Format, Weight};
use crate::query::diff::Diff;
use crate::query::path::CriticalPath;
use crate::query::pattern::Pattern;
use crate::query::what_if::WhatIf;

/// One way to look at a trace. Each is a subcommand of `analyze`.
#[derive(Clone, Debug)]
pub struct View(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Summary(Format),
    Path(CriticalPath, Format),
    PathStacks { path: CriticalPath, weight: Weight, is_drawn: bool },
    Spans(Option<Pattern>, Format),
    WhatIf(WhatIf, Format),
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
    /// One screen: the findings, worst first, then time by reason and the stacks that matter.
    pub fn summary() -> Self {
        Self::summary_as(Format::Table)
    }

    /// The same in any format.
    pub fn summary_as(format: Format) -> Self {
        Self(Kind::Summary(format))
    }

    /// The steps of a critical path, and their sums by thread and stack.
    pub fn path(path: CriticalPath, format: Format) -> Self {
        Self(Kind::Path(path, format))
    }

    /// The folded stacks of a critical path. [`Weight::Wall`] has all of its time.
    pub fn path_folded(path: CriticalPath, weight: Weight) -> Self {
        Self(Kind::PathStacks { path, weight, is_drawn: false })
    }

    /// The same as an SVG flame graph.
    pub fn path_flamegraph(path: CriticalPath, weight: Weight) -> Self {
        Self(Kind::PathStacks { path, weight, is_drawn: true })
    }

    /// The percentiles of each group of spans whose name matches, and what its slowest do.
    pub fn spans(name: Option<Pattern>, format: Format) -> Self {
        Self(Kind::Spans(name, format))
    }

    /// What removing or shortening some waits would gain.
    pub fn what_if(asked: WhatIf, format: Format) -> Self {
        Self(Kind::WhatIf(asked, format))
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
