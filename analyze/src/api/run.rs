//! The two entries: a view as bytes, and the threads as values.

use std::io::Write;

use super::open::{Shows, with_analysis};
use super::results::{Outcome, ThreadSummary};
use super::view::{Stacks, View};
use super::{compare, dump, path, report, spans, stacks, summary, tables, tasks, what_if};
use crate::base::error::Error;
use crate::model::catalog::Parts;
use crate::query::options::Query;

impl Query {
    /// Analyzes the inputs and writes `view` to `out`.
    pub fn write(&self, view: &View, out: &mut dyn Write) -> Result<Outcome, Error> {
        let (format, (page, outcome)) = match *view {
            View::Folded(Stacks::OfPath(ref path), weight) => {
                return path::stacks(self, path, (weight, false), out);
            }
            View::Flamegraph(Stacks::OfPath(ref path), weight) => {
                return path::stacks(self, path, (weight, true), out);
            }
            View::Folded(Stacks::OfTasks, weight) => {
                return tasks::stacks(self, weight, false, out);
            }
            View::Flamegraph(Stacks::OfTasks, weight) => {
                return tasks::stacks(self, weight, true, out);
            }
            View::Folded(ref of, weight) => {
                return stacks::folded(self, weight, matches!(of, Stacks::WithWakers), out);
            }
            View::Flamegraph(ref of, weight) => {
                return stacks::flamegraph(self, weight, matches!(of, Stacks::WithWakers), out);
            }
            View::Export(ref export) => return stacks::export(self, export, out),
            View::Dump => return dump::write(self, out),
            View::Report(weight) => return report::write(self, weight, out),
            View::Diff(ref diff) => return compare::write(self, diff, out),
            View::Summary(format) => (format, summary::summary(self)?),
            View::Path(ref path, format) => (format, path::page(self, path, format)?),
            View::Spans(ref name, format) => (format, spans::page(self, name.as_ref(), format)?),
            View::WhatIf(ref asked, format) => (format, what_if::page(self, asked)?),
            View::Top { by, weight, limit, format } => {
                (format, tables::top(self, by, weight, limit)?)
            }
            View::Longest { limit, format } => (format, tables::longest(self, limit)?),
            View::Tasks { limit, format } => (format, tasks::page(self, limit)?),
            View::Threads(format) => (format, tables::threads(self)?),
            View::Processes(format) => (format, tables::processes(self)?),
            View::Histogram(format) => (format, tables::histogram(self)?),
            View::Why(format) => (format, tables::why(self, format)?),
            View::Info(format) => (format, tables::info(self)?),
        };
        tables::write(&page, format, out)?;
        Ok(outcome)
    }

    /// Analyzes the inputs and returns the selected threads, those that waited longest first.
    pub fn threads(&self) -> Result<(Vec<ThreadSummary>, Outcome), Error> {
        with_analysis(self, Shows::default(), |analysis, _| {
            let (waits, outcome) = tables::thread_waits(analysis)?;
            let summary = |at| {
                let (thread, sum) = (&analysis.catalog.threads[at], waits.of(at).sum);
                let Parts { on_cpu, blocked, runnable, unknown } = thread.parts;
                ThreadSummary {
                    pid: analysis.catalog.process_of(at).pid,
                    tid: thread.tid,
                    comm: thread.comm.clone(),
                    observed: thread.observed.length(),
                    on_cpu,
                    blocked,
                    runnable,
                    unknown,
                    waits: sum.count,
                    waited: sum.time,
                    mean_wait: sum.mean().unwrap_or_default(),
                    max_wait: sum.max,
                }
            };
            Ok((waits.ranked(analysis).into_iter().map(summary).collect(), outcome))
        })
    }
}
