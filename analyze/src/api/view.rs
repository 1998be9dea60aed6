//! The views that a query can ask for.

use crate::query::choices::{By, Export, Format, Weight};
use crate::query::diff::Diff;
use crate::query::path::CriticalPath;
use crate::query::pattern::Pattern;
use crate::query::what_if::WhatIf;

/// One way to look at a trace. Each is a subcommand of `analyze`.
#[derive(Clone, Debug)]
pub enum View {
    /// One screen: the findings, worst first, then time by reason and the stacks that matter.
    Summary(Format),
    /// The steps of a critical path, and their sums by thread and stack.
    Path(CriticalPath, Format),
    /// The percentiles of each group of spans whose name matches, and what its slowest do.
    Spans(Option<Pattern>, Format),
    /// What removing or shortening some waits would gain.
    WhatIf(WhatIf, Format),
    /// One line for each stack, in microseconds.
    Folded(Stacks, Weight),
    /// The same as an SVG flame graph.
    Flamegraph(Stacks, Weight),
    /// The largest sums of time.
    Top {
        /// What time is summed by.
        by: By,
        /// Which time that is.
        weight: Weight,
        /// How many rows there are at most.
        limit: usize,
        /// How the table is written.
        format: Format,
    },
    /// The longest single waits.
    Longest {
        /// How many rows there are at most.
        limit: usize,
        /// How the table is written.
        format: Format,
    },
    /// Each thread's waits and the four parts of its time.
    Threads(Format),
    /// Goroutines and async tasks, by where they wait.
    Tasks {
        /// How many rows there are at most.
        limit: usize,
        /// How the table is written.
        format: Format,
    },
    /// The tree of processes.
    Processes(Format),
    /// The lengths of waits and of run-queue delays.
    Histogram(Format),
    /// What the wakers were doing during the waits, to the head of each chain.
    Why(Format),
    /// What the trace holds, and what is wrong with it.
    Info(Format),
    /// Every event, one on each line. Only the filters on ids and time apply.
    Dump,
    /// One HTML page that needs no network, with a flame graph and top tables of this weight.
    Report(Weight),
    /// What has changed since earlier inputs.
    Diff(Diff),
    /// A file for another program.
    Export(Export),
}

/// Which stacks are listed or drawn.
#[derive(Clone, Debug)]
pub enum Stacks {
    /// Those of the selected threads.
    All,
    /// The same, each followed by its waker's stack.
    WithWakers,
    /// Those of a critical path. [`Weight::Wall`] has all of its time.
    OfPath(CriticalPath),
    /// Those of goroutines and async tasks, whose times are sampled.
    OfTasks,
}

impl View {
    /// The folded stacks of the selected threads, with their wakers' or without.
    pub fn folded(weight: Weight, wakers: bool) -> Self {
        Self::Folded(if wakers { Stacks::WithWakers } else { Stacks::All }, weight)
    }
}
