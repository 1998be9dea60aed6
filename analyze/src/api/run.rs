//! The two entries: a view as bytes, and the threads as values.

use std::io::Write;

use super::open::{Shows, with_analysis};
use super::results::{Outcome, ThreadSummary};
use super::view::{Kind, View};
use super::{compare, dump, path, report, spans, stacks, summary, tables, what_if};
use crate::base::error::Error;
use crate::model::catalog::Parts;
use crate::query::options::Query;

impl Query {
    /// Analyzes the inputs and writes `view` to `out`.
    pub fn write(&self, view: &View, out: &mut dyn Write) -> Result<Outcome, Error> {
        let (format, (page, outcome)) = match view.0 {
            Kind::Folded { weight, wakers } => return stacks::folded(self, weight, wakers, out),
            Kind::Flamegraph { weight, wakers } => {
                return stacks::flamegraph(self, weight, wakers, out);
            }
            Kind::Export(ref export) => return stacks::export(self, export, out),
            Kind::Dump => return dump::write(self, out),
            Kind::Report(weight) => return report::write(self, weight, out),
            Kind::Diff(ref diff) => return compare::write(self, diff, out),
            Kind::PathStacks { ref path, weight, is_drawn } => {
                return path::stacks(self, path, (weight, is_drawn), out);
            }
            Kind::Summary(format) => (format, summary::summary(self)?),
            Kind::Path(ref path, format) => (format, path::page(self, path, format)?),
            Kind::Spans(ref name, format) => (format, spans::page(self, name.as_ref(), format)?),
            Kind::WhatIf(ref asked, format) => (format, what_if::page(self, asked)?),
            Kind::Top { by, weight, limit, format } => {
                (format, tables::top(self, by, weight, limit)?)
            }
            Kind::Longest { limit, format } => (format, tables::longest(self, limit)?),
            Kind::Threads(format) => (format, tables::threads(self)?),
            Kind::Processes(format) => (format, tables::processes(self)?),
            Kind::Histogram(format) => (format, tables::histogram(self)?),
            Kind::Why(format) => (format, tables::why(self, format)?),
            Kind::Info(format) => (format, tables::info(self)?),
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
