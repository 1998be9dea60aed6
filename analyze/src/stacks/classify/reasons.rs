//! The reasons of one analysis: the built-in ones, and the user's own.

use std::sync::Arc;

use offtrace_reasons::BUILT_IN;
pub use offtrace_reasons::{Interrupt, ReasonIx};

use crate::base::error::Error;
use crate::query::reason::{Reason, ReasonRule};

/// The names of all reasons, by their positions.
pub struct Reasons(Vec<Arc<str>>);

impl Reasons {
    pub fn new(rules: &[ReasonRule]) -> Self {
        let own = rules.iter().map(|rule| rule.reason.0.clone());
        let names: indexmap::IndexSet<_> =
            BUILT_IN.iter().map(|&name| name.into()).chain(own).collect();
        Self(names.into_iter().collect())
    }

    pub fn names(&self) -> &[Arc<str>] {
        &self.0
    }

    pub fn find(&self, reason: &Reason) -> Result<ReasonIx, Error> {
        self.0.iter().position(|name| *name == reason.0).map(ReasonIx).ok_or_else(|| {
            Error::Usage(format!("no reason is called {reason}; choose from {}", self.0.join(", ")))
        })
    }
}
