//! The views: each runs the analysis with its collectors, and says what they found.

mod context;
mod diff;
mod dump;
mod histogram;
mod info;
mod lines;
mod longest;
mod processes;
mod report;
mod stacks;
mod summary;
mod threads;
mod top;
mod warnings;
mod why;

use std::io::Write;

use crate::render::{self, Block};
use crate::{Error, Export, Format, Query};
pub use diff::Diff;
pub use lines::{Line, Weight};
pub use stacks::weighted_lines;
pub use threads::{ThreadSummary, analyze as analyze_threads};
pub use top::By;

/// One way to look at a trace. Each is a subcommand of `analyze`.
#[derive(Clone, Debug)]
pub struct View(Kind);

#[derive(Clone, Debug)]
enum Kind {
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

/// What there is to say beside the result.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// What makes the result less than the whole truth, each as one printable line with its cure.
    pub warnings: Vec<String>,
    /// No time was lost, and no input is cut or damaged.
    pub is_whole: bool,
    /// The total grew by more than [`Diff::threshold_percent`].
    pub is_above_threshold: bool,
}

impl Query {
    /// Analyzes the inputs and writes `view` to `out`.
    pub fn write(&self, view: &View, out: &mut dyn Write) -> Result<Outcome, Error> {
        let (page, format, outcome): (Vec<Block>, _, _) = match view.0 {
            Kind::Folded { weight, wakers } => return stacks::folded(self, weight, wakers, out),
            Kind::Flamegraph { weight, wakers } => {
                return stacks::flamegraph(self, weight, wakers, out);
            }
            Kind::Dump => return dump::write(self, out),
            Kind::Report(weight) => return report::write(self, weight, out),
            Kind::Diff(ref diff) => return diff::write(self, diff, out),
            Kind::Export(ref export) => return crate::export::write(self, export, out),
            Kind::Summary => with(Format::Table, summary::run(self)?),
            Kind::Top { by, weight, limit, format } => {
                with(format, top::run(self, by, weight, limit)?)
            }
            Kind::Longest { limit, format } => with(format, longest::run(self, limit)?),
            Kind::Threads(format) => with(format, threads::run(self)?),
            Kind::Processes(format) => with(format, processes::run(self)?),
            Kind::Histogram(format) => with(format, histogram::run(self)?),
            Kind::Why(format) => with(format, why::run(self)?),
            Kind::Info(format) => with(format, info::run(self)?),
        };
        render::write_page(&page, format, out)?;
        Ok(outcome)
    }

    /// Analyzes the inputs and returns the selected threads, those that waited longest first.
    pub fn threads(&self) -> Result<(Vec<ThreadSummary>, Outcome), Error> {
        threads::summaries(self)
    }
}

fn with(format: Format, (page, outcome): (Vec<Block>, Outcome)) -> (Vec<Block>, Format, Outcome) {
    (page, format, outcome)
}
