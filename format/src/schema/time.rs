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
/// parses from text such as `250us`, `1.5s` or `2m`; a bare number is seconds.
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
#[error("write a time as a number with ns, us, ms, s, m or h, such as 250us, 1.5s or 2m")]
#[non_exhaustive]
pub struct ParseTimeError;

impl FromStr for Nanos {
    type Err = ParseTimeError;

    fn from_str(text: &str) -> Result<Self, ParseTimeError> {
        let text = text.trim();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let unit = match unit.trim().to_lowercase().as_str() {
            "ns" => 1,
            "us" | "µs" | "μs" => MICROSECOND,
            "ms" => MILLISECOND,
            "" | "s" | "sec" => SECOND,
            "m" | "min" => MINUTE,
            "h" => HOUR,
            _ => return Err(ParseTimeError),
        };
        // In whole numbers, because floating point would turn 0.29s into 289,999,999 ns.
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let exact = || {
            let mantissa: u128 = format!("{whole}{fraction}").parse().ok()?;
            let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
            u64::try_from(mantissa.checked_mul(unit.into())? / scale).ok()
        };
        exact().map(Self).ok_or(ParseTimeError)
    }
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
        ] {
            assert_eq!(text.parse(), Ok(Nanos(nanos)), "{text}");
        }
        for text in ["", "s", "-1s", "1,5s", "1.2.3", "1d", "1e3", "99999999999h"] {
            assert_eq!(text.parse::<Nanos>(), Err(ParseTimeError), "{text}");
        }
    }
}
