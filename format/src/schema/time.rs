//! Time, and how people read and type it.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;
use std::time::Duration;

use bincode::{Decode, Encode};

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// Nanoseconds: a length of time, or an instant on the host's monotonic clock.
///
/// Arithmetic saturates, so no value in a file can overflow it. It prints in human units and
/// parses from text such as `250us`, `1.5s` or `1m30s`; a bare number is seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Nanos(pub u64);

impl Nanos {
    /// No time.
    pub const ZERO: Self = Self(0);
    /// Later than every instant.
    pub const MAX: Self = Self(u64::MAX);

    /// So many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(MILLISECOND))
    }
}

impl Add for Nanos {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::ZERO, Add::add)
    }
}

impl From<Nanos> for Duration {
    fn from(time: Nanos) -> Self {
        Duration::from_nanos(time.0)
    }
}

impl fmt::Display for Nanos {
    /// Three significant digits, or two whole units from 1,000 seconds up.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scaled = [(MICROSECOND, "us"), (MILLISECOND, "ms"), (SECOND, "s")]
            .into_iter()
            .map(|(unit, name)| (self.0 as f64 / unit as f64, name))
            .find(|&(value, _)| value < 999.5);
        let seconds = self.0.saturating_add(SECOND / 2) / SECOND;
        let minutes = self.0.saturating_add(MINUTE / 2) / MINUTE;
        f.pad(&match scaled {
            _ if self.0 == 0 => "0".to_owned(),
            _ if self.0 < MICROSECOND => format!("{}ns", self.0),
            Some((value, name)) if value < 9.995 => format!("{value:.2}{name}"),
            Some((value, name)) if value < 99.95 => format!("{value:.1}{name}"),
            Some((value, name)) => format!("{value:.0}{name}"),
            None if seconds < 3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
            None => format!("{}h{:02}m", minutes / 60, minutes % 60),
        })
    }
}

/// The text is no length of time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseTimeError {
    /// It is not numbers with units.
    #[error("write a time as a number with ns, us, ms, s, m, h or d, such as 250us, 1.5s or 1m30s")]
    Malformed,
    /// It has a comma.
    #[error("a comma could mark decimals or thousands; write 1.5s or 1500ms")]
    Comma,
    /// It has several numbers, and their units are missing or do not descend.
    #[error("give each number its unit, the largest first, as in 1m30s")]
    Parts,
    /// It is over 584 years.
    #[error("that is longer than any recording")]
    TooLong,
}

impl FromStr for Nanos {
    type Err = ParseTimeError;

    fn from_str(text: &str) -> Result<Self, ParseTimeError> {
        if text.contains(',') {
            return Err(ParseTimeError::Comma);
        }
        let text = text.trim().to_lowercase();
        let is_digit = |c: char| c.is_ascii_digit() || c == '.';
        let (mut rest, mut total, mut last_unit) = (text.as_str(), 0_u64, None);
        loop {
            let (number, after) = rest.split_at(rest.find(|c| !is_digit(c)).unwrap_or(rest.len()));
            let (name, after) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
            let unit = match name.trim() {
                "" if last_unit.is_some() || !after.is_empty() => Err(ParseTimeError::Parts),
                name => unit_ns(name).ok_or(ParseTimeError::Malformed),
            }?;
            if last_unit.replace(unit).is_some_and(|last| last <= unit) {
                return Err(ParseTimeError::Parts);
            }
            let part = multiply(number, unit).ok_or(ParseTimeError::Malformed)?;
            let sum = u64::try_from(part).ok().and_then(|part| total.checked_add(part));
            (rest, total) = (after, sum.ok_or(ParseTimeError::TooLong)?);
            if rest.is_empty() {
                return Ok(Self(total));
            }
        }
    }
}

fn unit_ns(name: &str) -> Option<u64> {
    Some(match name.strip_suffix('s').filter(|word| word.chars().count() > 1).unwrap_or(name) {
        "ns" | "nsec" | "nanosecond" => 1,
        "us" | "µs" | "μs" | "usec" | "microsecond" => MICROSECOND,
        "ms" | "msec" | "millisecond" => MILLISECOND,
        "" | "s" | "sec" | "second" => SECOND,
        "m" | "min" | "minute" => MINUTE,
        "h" | "hr" | "hour" => HOUR,
        "d" | "day" => 24 * HOUR,
        _ => return None,
    })
}

/// In whole numbers, because floating point would turn 0.29s into 289,999,999 ns.
fn multiply(number: &str, unit_ns: u64) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mantissa: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(mantissa.checked_mul(unit_ns.into())? / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_three_digits_and_rounds_into_the_next_unit() {
        for (nanos, text) in [
            (0, "0"),
            (999, "999ns"),
            (1_000, "1.00us"),
            (9_996, "10.0us"),
            (999_499, "999us"),
            (999_500, "1.00ms"),
            (12_340_000_000, "12.3s"),
            (1_000 * SECOND, "16m40s"),
            (HOUR - 1, "1h00m"),
            (u64::MAX, "5124095h34m"),
        ] {
            assert_eq!(Nanos(nanos).to_string(), text);
        }
    }

    #[test]
    fn parses_what_people_type() {
        for (text, nanos) in [
            ("250us", 250_000),
            ("0.29s", 290_000_000),
            (" 10 S ", 10 * SECOND),
            ("2m", 2 * MINUTE),
            (".5", SECOND / 2),
            ("7", 7 * SECOND),
            ("1.5S", 3 * SECOND / 2),
            ("5 µs", 5000),
            ("10 seconds", 10 * SECOND),
            ("1m30s", 90 * SECOND),
            ("1 hour 5 mins", 65 * MINUTE),
            ("1d", 24 * HOUR),
        ] {
            assert_eq!(text.parse(), Ok(Nanos(nanos)), "{text}");
        }
        for (text, error) in [
            ("", ParseTimeError::Malformed),
            ("s", ParseTimeError::Malformed),
            ("-1s", ParseTimeError::Malformed),
            ("1.2.3", ParseTimeError::Malformed),
            ("1e3", ParseTimeError::Malformed),
            ("1:30", ParseTimeError::Malformed),
            ("1,500s", ParseTimeError::Comma),
            ("1m30", ParseTimeError::Parts),
            ("1 000s", ParseTimeError::Parts),
            ("1s 2s", ParseTimeError::Parts),
            ("99999999999h", ParseTimeError::TooLong),
        ] {
            assert_eq!(text.parse::<Nanos>(), Err(error), "{text}");
        }
    }
}
