//! The names that waiting time is sorted under.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::pattern::Pattern;
use crate::base::error::ParseError;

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

/// Gives a reason to every blocked wait with a function that matches. It parses from `NAME=REGEX`.
#[derive(Clone, Debug)]
pub struct ReasonRule {
    pub(crate) reason: Reason,
    pub(crate) pattern: Pattern,
}

impl FromStr for ReasonRule {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once('=') {
            Some((name, pattern)) if !pattern.is_empty() => {
                Ok(Self { reason: name.parse()?, pattern: pattern.parse()? })
            }
            _ => Err(ParseError("write NAME=REGEX, such as 'database=^PQexec'".into())),
        }
    }
}
