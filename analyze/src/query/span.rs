//! How one span is named.

use std::fmt;
use std::str::FromStr;

use offtrace_format::{Nanos, Tid};

use crate::base::error::ParseError;

/// Names one span, as `spans` lists it: `TID-START-LENGTH`, in nanoseconds from the start of its
/// recording. It does not depend on the filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId {
    pub(crate) tid: Tid,
    pub(crate) start: Nanos,
    pub(crate) length: Nanos,
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.tid, self.start.0, self.length.0)
    }
}

impl FromStr for SpanId {
    type Err = ParseError;

    /// Quotes and a comma around it, as in JSON, do no harm.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bare = text.trim_matches(|c: char| c.is_whitespace() || "\"',".contains(c));
        let parse = || {
            let mut numbers = bare.splitn(3, '-').map(|number| number.parse::<u64>().ok());
            let tid = Tid(numbers.next()??.try_into().ok()?);
            Some(Self { tid, start: Nanos(numbers.next()??), length: Nanos(numbers.next()??) })
        };
        let cure = "give an id that `analyze spans` lists, such as 4021-1503000120-20345678";
        parse().filter(|id| id.length > Nanos::ZERO).ok_or_else(|| ParseError(cure.into()))
    }
}
