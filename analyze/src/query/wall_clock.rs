//! Moments as logs write them.

use std::str::FromStr;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};
use regex::Regex;

use crate::base::error::ParseError;

const GRAMMAR: &str = r"(?xi)^(?<before>.*?) [T\s]? (?<hour>\d{1,2}):(?<minute>\d\d)
    (?: :(?<second>\d\d) (?:[.,](?<fraction>\d{1,9}))? )? \s* (?<half>[ap]m\b)? \s*
    (?<zone>[a-z]{1,5}\b)? \s* (?: (?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)? (?:\s+[a-z]+)? )?
    (?<after>\s*\d{4})?$";
const DATES: [&str; 9] = [
    "%Y-%m-%d", "%Y/%m/%d", "%d/%b/%Y", "%d-%b-%Y", "%d.%m.%Y", "%d %b %Y", "%b %d %Y", "%b %d",
    "%d %b",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// Hours east of UTC. Names that several zones share, such as CST and IST, are left out.
#[rustfmt::skip]
const ZONES: [(&str, i8); 20] = [
    ("Z", 0), ("UTC", 0), ("GMT", 0), ("WET", 0), ("WEST", 1), ("CET", 1), ("CEST", 2), ("EET", 2),
    ("EEST", 3), ("MSK", 3), ("JST", 9), ("KST", 9), ("AEST", 10), ("AEDT", 11), ("EDT", -4),
    ("EST", -5), ("MDT", -6), ("MST", -7), ("PDT", -7), ("PST", -8),
];

/// A moment by the wall clock. It parses from `2026-12-25 05:09:10.250 UTC`, `Dec 25 05:09:10`,
/// `[25/Dec/2026:06:09:10 +0100]`, `05:09:10`, `@1798175350.25` and the like.
///
/// What it leaves out, from the year to the zone, is taken so that it lies nearest the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WallClock {
    year: Option<i16>,
    month_and_day: Option<(i8, i8)>,
    time: Time,
    offset: Option<Offset>,
}

impl WallClock {
    pub(crate) fn has_zone(&self) -> bool {
        self.offset.is_some()
    }

    /// The moments that it can mean around `near`. `zone` is used if it names none.
    pub(crate) fn readings(&self, near: Timestamp, zone: &TimeZone) -> Vec<Timestamp> {
        let zone = self.offset.map_or_else(|| zone.clone(), TimeZone::fixed);
        let today = zone.to_datetime(near).date();
        let date = |step: i16| match self.month_and_day {
            None => today.checked_add(i64::from(step).days()).ok(),
            Some((month, day)) => {
                Date::new(self.year.unwrap_or(today.year() + step), month, day).ok()
            }
        };
        let dates = [0, 1, -1].into_iter().filter_map(date);
        dates.filter_map(|date| zone.to_timestamp(date.to_datetime(self.time)).ok()).collect()
    }

    /// Logs count from 1970 in seconds, milliseconds, microseconds or nanoseconds.
    fn from_unix(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = format!("{whole}{fraction:0<9}");
        let nanos = digits.get(..19).filter(|_| [10, 13, 16, 19].contains(&whole.len()))?;
        let moment = Timestamp::from_nanosecond(nanos.parse::<u64>().ok()?.into()).ok()?;
        let moment = Offset::UTC.to_datetime(moment);
        digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(Self {
            year: Some(moment.year()),
            month_and_day: Some((moment.month(), moment.day())),
            time: moment.time(),
            offset: Some(Offset::UTC),
        })
    }
}

impl FromStr for WallClock {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |cure: &str| ParseError(cure.to_owned());
        let malformed = || refuse("write a moment as 2026-12-25 05:09:10.250 UTC, or as 05:09:10");
        let text = text.trim_matches(|c: char| c.is_whitespace() || "[]\"',@".contains(c));
        if let Some(moment) = Self::from_unix(text) {
            return Ok(moment);
        }
        let text = match text.split_once(':') {
            // Web servers join the date and the time with a colon.
            Some((date, time)) if date.contains('/') && !date.contains(' ') => {
                format!("{date} {time}")
            }
            Some(_) => text.to_owned(),
            None => format!("{text} 00:00"),
        };
        let grammar = Regex::new(GRAMMAR).map_err(|_| malformed())?;
        let parts = grammar.captures(&text).ok_or_else(malformed)?;
        let part = |name| parts.name(name).map_or("", |found| found.as_str());
        let number = |name| part(name).parse::<i8>().unwrap_or(0);
        if text.len() == "1:30".len() {
            return Err(refuse("that could be a length or a moment; write 1m30s or 01:30:00"));
        }

        let hour = match part("half").to_ascii_lowercase().as_str() {
            "" => number("hour"),
            half => number("hour") % 12 + if half == "pm" { 12 } else { 0 },
        };
        let nanos = format!("{:0<9}", part("fraction")).parse().unwrap_or(0);
        let time = Time::new(hour, number("minute"), number("second"), nanos);
        let east = 3600 * i32::from(number("hours")) + 60 * i32::from(number("minutes"));
        let east = match (part("sign"), part("zone")) {
            ("", "") => None,
            ("", name) => {
                let zone = ZONES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
                let cure =
                    format!("{name} does not tell the zone; give its offset, such as +05:30");
                Some(3600 * i32::from(zone.ok_or(ParseError(cure))?.1))
            }
            (sign, _) => Some(if sign == "-" { -east } else { east }),
        };
        let (year, month_and_day) = parse_date(&format!("{} {}", part("before"), part("after")))?;
        Ok(Self {
            year,
            month_and_day,
            time: time.map_err(|_| malformed())?,
            offset: east.map(Offset::from_seconds).transpose().map_err(|_| malformed())?,
        })
    }
}

type PartialDate = (Option<i16>, Option<(i8, i8)>);

fn parse_date(text: &str) -> Result<PartialDate, ParseError> {
    let is_weekday = |word: &str| WEEKDAYS.iter().any(|day| word.to_lowercase().starts_with(day));
    let words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty() && !is_weekday(word));
    let text = words.collect::<Vec<_>>().join(" ");
    let parse = |format: &&str| {
        let date = BrokenDownTime::parse(format, &text).ok()?;
        let (year, month, day) = (date.year(), date.month()?, date.day()?);
        // 2024 has every day that a year can have.
        let exists = Date::new(year.unwrap_or(2024), month, day).is_ok();
        (exists && year.is_none_or(|year| year >= 1970)).then_some((year, Some((month, day))))
    };
    let date = if text.is_empty() { Some((None, None)) } else { DATES.iter().find_map(parse) };
    date.ok_or_else(|| ParseError("that date is unclear; write it as 2026-12-25".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_logs_write_is_the_same_moment() {
        let truth: Timestamp = "2026-12-25T05:09:10Z".parse().unwrap();
        for (text, millis, has_zone) in [
            ("2026-12-25T05:09:10Z", 0, true),
            ("2026-12-25T06:09:10.25+01:00", 250, true),
            ("2026-12-24 21:09:10.250 PST", 250, true),
            ("2026-12-25 05:09:10,250", 250, false),
            ("2026-12-25 10:39:10 +0530 IST", 0, true),
            ("2026-12-25 00:09:10-05", 0, true),
            ("2026/12/25 05:09:10", 0, false),
            ("[25/Dec/2026:06:09:10 +0100]", 0, true),
            ("25 Dec 2026 05:09:10.250", 250, false),
            ("25-Dec-2026 05:09:10.250", 250, false),
            ("Dec 25, 2026 5:09:10 AM", 0, false),
            ("Fri, 25 Dec 2026 05:09:10 GMT", 0, true),
            ("Fri Dec 25 06:09:10 CET 2026", 0, true),
            ("Dec 25 05:09:10", 0, false),
            (" 05:09:10.250 ", 250, false),
            ("05:09", -10_000, false),
            ("@1798175350.25", 250, true),
            ("1798175350250", 250, true),
        ] {
            let moment: WallClock = text.parse().unwrap_or_else(|error| panic!("{text}: {error}"));
            let found = moment.readings(truth, &TimeZone::UTC);
            assert!(found.contains(&(truth + millis.milliseconds())), "{text}: {found:?}");
            assert_eq!(moment.has_zone(), has_zone, "{text}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_its_cause() {
        for (text, cause) in [
            ("1:30", "length or a moment"),
            ("01/02/2026 05:09:10", "date is unclear"),
            ("2026-02-30 05:09:10", "date is unclear"),
            ("05:09:10 CST", "give its offset"),
            ("25:09:10", "write a moment"),
        ] {
            assert!(text.parse::<WallClock>().unwrap_err().0.contains(cause), "{text}");
        }
    }
}
