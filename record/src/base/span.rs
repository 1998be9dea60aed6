//! A span as the user names it: the two probes that mark its ends.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// A stretch of a thread's work, such as a request. It parses from `NAME=START,END`.
///
/// Each end is `usdt:PROVIDER:NAME`, `FUNCTION` or `FUNCTION%return`. `@FILE` after it names the
/// binary that it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub(crate) name: String,
    pub(crate) start: Probe,
    pub(crate) end: Probe,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub point: Point,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    Usdt { provider: String, name: String },
    Entry(String),
    Return(String),
}

/// The text is no [`Span`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseSpanError(&'static str);

impl FromStr for Span {
    type Err = ParseSpanError;

    fn from_str(text: &str) -> Result<Self, ParseSpanError> {
        let shape = "write NAME=START,END, such as request=handle,handle%return";
        let (name, ends) = unquoted(text).split_once('=').ok_or(ParseSpanError(shape))?;
        let [start, end] = ends.split(',').collect::<Vec<_>>()[..] else {
            return Err(ParseSpanError(shape));
        };
        let name = unquoted(name);
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.:/".contains(c)) {
            return Err(ParseSpanError("a span's name is letters, digits and any of - _ . : /"));
        }
        Ok(Self { name: name.into(), start: Probe::parse(start)?, end: Probe::parse(end)? })
    }
}

impl Probe {
    fn parse(text: &str) -> Result<Self, ParseSpanError> {
        let (point, file) = match unquoted(text).split_once('@') {
            Some((point, file)) => (point.trim(), Some(PathBuf::from(unquoted(file)))),
            None => (unquoted(text), None),
        };
        let is = |word: &str, wanted| word.trim().eq_ignore_ascii_case(wanted);
        let parts: Vec<&str> = point.split(':').map(str::trim).collect();
        let point = match (&parts[..], point.split_once('%')) {
            (&[kind, provider, name], None)
                if is(kind, "usdt") && !provider.is_empty() && !name.is_empty() =>
            {
                Point::Usdt { provider: provider.into(), name: name.into() }
            }
            // One colon is no C++ or Rust path.
            (&[kind, next, ..], _) if is(kind, "usdt") || !next.is_empty() => {
                return Err(Self::MALFORMED);
            }
            (_, Some((function, suffix))) if is(suffix, "return") && !function.is_empty() => {
                Point::Return(function.trim().into())
            }
            (_, None) if !point.is_empty() => Point::Entry(point.into()),
            _ => return Err(Self::MALFORMED),
        };
        match &file {
            Some(file) if file.as_os_str().is_empty() => Err(Self::MALFORMED),
            _ => Ok(Self { point, file }),
        }
    }

    const MALFORMED: ParseSpanError = ParseSpanError(
        "a probe is usdt:PROVIDER:NAME, FUNCTION or FUNCTION%return, and may end in @FILE",
    );
}

/// Without the spaces and quotes that come along with a pasted word.
pub fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|of| !of.contains(quote));
    inside('"').or_else(|| inside('\'')).unwrap_or(text).trim()
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={},{}", self.name, self.start, self.end)
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.point.fmt(f)?;
        self.file.iter().try_for_each(|file| write!(f, "@{}", file.display()))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usdt { provider, name } => write!(f, "usdt:{provider}:{name}"),
            Self::Entry(function) => f.write_str(function),
            Self::Return(function) => write!(f, "{function}%return"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_type_comes_to_the_clean_form() {
        for (typed, clean) in [
            ("q=usdt:pg:a__b,usdt:pg:c", "q=usdt:pg:a__b,usdt:pg:c"),
            (" 'q = USDT: pg:a , db::Table::get %RETURN' ", "q=usdt:pg:a,db::Table::get%return"),
            ("q=\"f\",\"f%return@ /opt/my app\"", "q=f,f%return@/opt/my app"),
        ] {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), clean);
        }
        for wrong in [
            "",
            "q",
            "q=f",
            "=f,g",
            "q=f,",
            "q=f,g,h",
            "a b=f,g",
            "q=usdt:a,f",
            "q=usdt:a:,f",
            "q=pg:a,f",
            "q=f%ret,g",
            "q=%return,g",
            "q=usdt:a:b%return,g",
            "q=f@,g",
        ] {
            assert!(wrong.parse::<Span>().is_err(), "{wrong}");
        }
    }
}
