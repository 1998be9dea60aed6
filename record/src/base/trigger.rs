//! A trigger as the user names it: what is watched, and how long it may last.

use std::fmt;
use std::str::FromStr;

use offtrace_format::{Nanos, TriggerKind};

use crate::base::span::unquoted;

const LEAST_LIMIT: Nanos = Nanos::from_millis(1);

/// What makes a flight recorder write a dump. It parses from `wait=TIME`, `cpu=TIME` or
/// `span=TIME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub(crate) kind: TriggerKind,
    pub(crate) limit: Nanos,
}

/// The text is no [`Trigger`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseTriggerError(String);

impl FromStr for Trigger {
    type Err = ParseTriggerError;

    fn from_str(text: &str) -> Result<Self, ParseTriggerError> {
        let named = |(name, limit)| {
            let mut kinds = [TriggerKind::WAIT, TriggerKind::CPU, TriggerKind::SPAN].into_iter();
            Some((kinds.find(|kind| unquoted(name).eq_ignore_ascii_case(kind.name()))?, limit))
        };
        let shape = || {
            ParseTriggerError("write wait=TIME, cpu=TIME or span=TIME, such as wait=200ms".into())
        };
        let (kind, limit) = unquoted(text).split_once('=').and_then(named).ok_or_else(shape)?;
        match unquoted(limit).parse::<Nanos>() {
            Ok(limit) if limit >= LEAST_LIMIT => Ok(Self { kind, limit }),
            Ok(_) => Err(ParseTriggerError(format!("a trigger takes at least {LEAST_LIMIT}"))),
            Err(error) => Err(ParseTriggerError(error.to_string())),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.kind.name(), self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_type_comes_to_the_clean_form() {
        let clean = Trigger { kind: TriggerKind::CPU, limit: Nanos::from_millis(200) };
        for typed in ["cpu=200ms", " CPU = 0.2s ", "'cpu=200 ms'", "cpu=\"200ms\""] {
            assert_eq!(typed.parse(), Ok(clean), "{typed}");
        }
        for wrong in ["", "200ms", "cpu", "cpu=", "cpu=0", "cpu=fast", "lock=1s", "cpu>1s"] {
            assert!(wrong.parse::<Trigger>().is_err(), "{wrong}");
        }
    }
}
