//! A time in a recording.

use std::str::FromStr;

use offtrace_format::{Nanos, ParseTimeError};

use super::wall_clock::WallClock;
use crate::base::error::ParseError;

/// A time in a recording. It parses from `1.5s`, and from all that a [`WallClock`] does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Moment {
    /// So long after the first input's start.
    SinceStart(Nanos),
    /// By the wall clock.
    WallClock(WallClock),
}

impl FromStr for Moment {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // No recording lasts 30 years, so so many digits count from 1970.
        let is_unix = text.trim().split('.').next().is_some_and(|whole| {
            whole.len() >= 10 && whole.bytes().all(|byte| byte.is_ascii_digit())
        }) && !text.contains(char::is_alphabetic);
        let is_date = text.matches(['-', '/']).count() >= 2;
        if is_unix || is_date || text.contains([':', '@']) {
            return text.parse().map(Self::WallClock);
        }
        let refused = |error: ParseTimeError| ParseError(error.to_string());
        text.parse().map(Self::SinceStart).map_err(refused)
    }
}
