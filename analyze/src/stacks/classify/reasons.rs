//! The reasons for waiting, and what an interrupt can be for.

use std::sync::Arc;

use crate::base::error::Error;
use crate::query::reason::{Reason, ReasonRule};

/// A reason within one analysis. The user's own follow the built-in ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReasonIx(pub usize);

macro_rules! built_in {
    ($($position:literal $constant:ident $name:literal,)*) => {
        impl ReasonIx {
            $(pub const $constant: Self = Self($position);)*
        }

        const BUILT_IN: &[&str] = &[$($name),*];
    };
}

built_in! {
    0 LOCK "lock",
    1 CONDITION "condition",
    2 DISK "disk",
    3 NETWORK "network",
    4 PIPE "pipe",
    5 POLL "poll",
    6 SLEEP "sleep",
    7 CHILD "child",
    8 PAGE_FAULT "page-fault",
    9 MEMORY "memory",
    10 STOPPED "stopped",
    11 CPU "cpu",
    12 IDLE "idle",
    13 OTHER "other",
    14 THROTTLED "throttled",
    15 GIL "gil",
    16 GC "gc",
}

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

/// What an interrupt was for, as far as can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Timer,
    Disk,
    Network,
    Soft,
    Hard,
}

impl Interrupt {
    /// For one without a stack: by what the wait that it ended can have been waiting for.
    pub fn ending(reason: ReasonIx, is_soft: bool) -> Self {
        match (reason, is_soft) {
            (ReasonIx::SLEEP, _) => Self::Timer,
            (ReasonIx::LOCK | ReasonIx::CONDITION | ReasonIx::GIL | ReasonIx::GC, false) => {
                Self::Timer
            }
            (ReasonIx::DISK | ReasonIx::PAGE_FAULT, _) => Self::Disk,
            (ReasonIx::NETWORK, true) => Self::Network,
            (_, true) => Self::Soft,
            (_, false) => Self::Hard,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Timer => "[timer]",
            Self::Disk => "[disk]",
            Self::Network => "[network]",
            Self::Soft => "[soft interrupt]",
            Self::Hard => "[interrupt]",
        }
    }
}
