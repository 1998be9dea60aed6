//! The names that waiting time is sorted under.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::ParseError;

/// Why a thread waits: one of the built-in names, or that of a [`ReasonRule`](crate::ReasonRule).
/// It parses from its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reason(pub(crate) Arc<str>);

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Reason {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.trim().to_lowercase();
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            return Err(ParseError("a reason's name is letters, digits, '-', '_' and '.'".into()));
        }
        Ok(Self(name.into()))
    }
}

/// A reason within one analysis. The user's own follow the built-in ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReasonIx(pub usize);

macro_rules! built_in {
    ($($position:literal $constant:ident $name:literal,)*) => {
        impl ReasonIx {
            $(pub const $constant: Self = Self($position);)*
        }

        pub const BUILT_IN: &[&str] = &[$($name),*];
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
}
