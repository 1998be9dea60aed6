//! `tasks`, and the stacks of goroutines and async tasks.

use std::io::Write;

use super::checks::require_threads;
use super::open::{Shows, outcome, with_analysis};
use super::results::Outcome;
use super::tables::Paged;
use crate::base::error::Error;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::quality::Quality;
use crate::compute::tables::tasks::{TaskProfile, TaskReducer};
use crate::present::views::tasks as view;
use crate::query::choices::Weight;
use crate::query::options::Query;

pub fn page(query: &Query, limit: usize) -> Paged {
    with_analysis(query, Shows::default(), |analysis, _| {
        let (tasks, outcome) = profile(analysis)?;
        Ok((view::page(analysis, &tasks, limit), outcome))
    })
}

pub fn stacks(
    query: &Query,
    weight: Weight,
    is_drawn: bool,
    out: &mut dyn Write,
) -> Result<Outcome, Error> {
    if weight != Weight::OffCpu {
        return Err(Error::Usage(
            "tasks have only the time that they waited; leave out --weight".into(),
        ));
    }
    with_analysis(query, Shows::default(), |analysis, _| {
        let (tasks, outcome) = profile(analysis)?;
        let write = if is_drawn { view::flamegraph } else { view::folded };
        write(analysis, &tasks, out)?;
        Ok(outcome)
    })
}

fn profile(analysis: &Analysis) -> Result<(TaskProfile, Outcome), Error> {
    if analysis.filter.selects_waits() {
        return Err(Error::Usage("tasks are sampled, and are selected only by their process and by time; leave out the filters on waits".into()));
    }
    require_threads(analysis)?;
    let tasks = analysis.reduce(&TaskReducer(analysis.catalog, &analysis.selection))?;
    if tasks.places.is_empty() {
        return Err(Error::NotRecorded(match analysis.model.counts.count_of("unknown_runtimes") {
            0 => {
                "no goroutine or asyncio task was seen waiting; `record` reads those of Go and of CPython, unless it has --unwind none"
            }
            _ => "no tasks were recorded: `record` does not know this version of the runtime",
        }));
    }
    Ok((tasks, outcome(analysis, &Quality::default(), [])))
}
