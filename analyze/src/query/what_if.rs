//! What `what-if` is asked.

use std::num::NonZeroU32;

use super::pattern::Pattern;

/// A prediction. It is for the one thread that the filters select, or for the launched command, or
/// else for the spans.
#[derive(Clone, Debug)]
pub struct WhatIf {
    /// The waits with a function that matches are shortened, in all threads. The filters on waits
    /// narrow that down. The name of a step of a build or a script shortens all of that step.
    pub remove: Option<Pattern>,
    /// By how much, from 0 to 100.
    pub by_percent: f64,
    /// Predict the spans in any case.
    pub is_of_spans: bool,
    /// Only the groups of spans whose name matches.
    pub name: Option<Pattern>,
    /// How many CPUs the threads may use, if the trace does not show that.
    pub cpus: Option<NonZeroU32>,
}

impl WhatIf {
    /// These waits are gone altogether.
    pub fn new(remove: Option<Pattern>) -> Self {
        Self { remove, by_percent: 100.0, is_of_spans: false, name: None, cpus: None }
    }
}
