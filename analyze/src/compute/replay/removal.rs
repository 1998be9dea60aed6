//! Says what `--remove` names: the steps of a build or a script, or the waits in a function.

use crate::base::error::Error;
use crate::base::ids::{List, ProcessIx};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::selection::Selection;
use crate::compute::common::steps::{self, Steps};
use crate::query::options::Filter;
use crate::query::pattern::Pattern;

pub enum Removal {
    Nothing,
    /// It passes them.
    Waits(Box<Selection>),
    Steps {
        /// With the processes that they start.
        processes: List<ProcessIx, bool>,
        count: u64,
    },
}

impl Removal {
    /// A step's exact name comes first, then a function, and then an expression for steps.
    pub fn of(analysis: &Analysis, pattern: Option<&Pattern>) -> Result<Self, Error> {
        let Some(pattern) = pattern else { return Ok(Self::Nothing) };
        let Analysis { model, classifier, stacks, catalog, .. } = analysis;
        let steps = Steps::new(catalog);
        let names = |(at, process): (ProcessIx, _)| {
            let title = catalog.title_or_name(process).to_utf8();
            let all = [
                steps::program(catalog, process),
                catalog.process_name(process).to_utf8(),
                steps.name(at),
                title,
            ];
            if steps::is_step(process) { all.to_vec() } else { Vec::new() }
        };
        let names: List<ProcessIx, Vec<String>> = catalog.processes.iter().map(names).collect();
        let steps_where = |is_match: &dyn Fn(&str) -> bool| {
            let is_named = |at: ProcessIx| names[at].iter().any(|name| is_match(name));
            let processes = steps::with_descendants(catalog, is_named);
            let is_outermost = |&(at, process): &(ProcessIx, _)| {
                is_named(at)
                    && steps::parent(catalog, process).is_none_or(|parent| !processes[parent])
            };
            let count = catalog.processes.iter().filter(is_outermost).count() as u64;
            (count > 0).then_some(Self::Steps { processes, count })
        };
        let text = pattern.text().trim().trim_matches('`');
        if let Some(steps) = steps_where(&|name| name == text.trim_start_matches("./")) {
            return Ok(steps);
        }
        let filter = Filter { focus: Some(pattern.clone()), ..Filter::default() };
        let waits = Selection::new(&filter, model, classifier, &[(model, *stacks)]);
        let has_waits = |waits: &Selection| {
            model
                .totals
                .kinds
                .iter()
                .map(|&kind| waits.parts(kind))
                .any(|parts| parts.blocked || parts.runnable)
        };
        if let Some(waits) = waits.ok().filter(has_waits) {
            return Ok(Self::Waits(waits.into()));
        }
        let matcher = pattern.resolve(names.values().flatten())?;
        steps_where(&|name| matcher.is_match(name)).ok_or_else(|| {
            Error::NoMatch(format!(
                "--remove {} names no function of a wait, and no step; `analyze top` and `analyze top --by program` show what there is",
                offtrace_format::printable(text)
            ))
        })
    }
}
