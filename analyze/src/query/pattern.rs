//! Regular expressions, and names that were pasted in their place.

use std::borrow::Cow;
use std::str::FromStr;

use offtrace_format::printable;
use regex::Regex;

use crate::base::error::{Error, ParseError};
use crate::base::words::frame;

/// Stands in the outputs for the part of a long name that was left out.
const ELLIPSIS: char = '…';

/// A regular expression, which matches anywhere in a name.
///
/// A text that is a name in the trace, such as `[no stack]` or `Job::operator()`, stands for that
/// name instead.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    regex: Result<Regex, ParseError>,
}

impl FromStr for Pattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let regex = Regex::new(text).map_err(|error| {
            // The lines before the last one draw the pattern.
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            ParseError(format!("{cause}; in a regular expression, write \\[ or \\( for a bracket"))
        });
        match regex {
            // Without a letter it is no name. Whether another text is one, only the trace tells.
            Err(error) if !text.contains(char::is_alphanumeric) => Err(error),
            regex => Ok(Self { text: text.to_owned(), regex }),
        }
    }
}

/// A pattern, once it is known what it stands for.
#[derive(Clone, Debug)]
pub enum Matcher {
    Regex(Regex),
    /// The whole of a name, as an output spells it.
    Name(String),
    /// A part of a name, such as `operator()`.
    Part(String),
}

impl Pattern {
    /// As it was typed.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// `names` are all that it may be tried on.
    pub(crate) fn resolve(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Matcher, Error> {
        let text = self.text.trim();
        let whole = Matcher::Name(text.to_owned());
        // Such as `read` or `runtime.main`: as an expression it finds the name too.
        let finds_itself = self.regex.as_ref().ok().and_then(|regex| regex.find(text));
        let finds_itself = finds_itself.is_some_and(|found| found.len() == text.len());
        // With these, a part of a name is far more likely to be meant as an expression.
        let may_be_part = self.regex.is_err() || !text.contains(['^', '$', '|', '\\']);
        let (mut is_name, mut is_part) = (false, false);
        for name in names {
            let name = name.as_ref();
            if finds_itself && self.regex.as_ref().is_ok_and(|regex| regex.is_match(name)) {
                (is_name, is_part) = (false, false);
                break;
            }
            is_name |= whole.is_match(name);
            is_part |= may_be_part && !text.is_empty() && name.contains(text);
        }
        match &self.regex {
            _ if is_name => Ok(whole),
            _ if is_part => Ok(Matcher::Part(text.to_owned())),
            Ok(regex) => Ok(Matcher::Regex(regex.clone())),
            Err(error) => Err(Error::Usage(format!(
                "{} is no name in the trace, and no regular expression: {error}",
                printable(text)
            ))),
        }
    }
}

impl Matcher {
    pub fn is_match(&self, name: &str) -> bool {
        match self {
            Self::Regex(regex) => regex.is_match(name),
            Self::Name(text) => spellings(name).any(|spelled| is_spelled(spelled.trim(), text)),
            Self::Part(text) => name.contains(text),
        }
    }

    /// It may be meant for what outputs add to a name, or show in the place of one. An expression
    /// is only if it asks for a bracket: `run` is not meant for `[run queue]`.
    pub fn is_about_output(&self) -> bool {
        match self {
            Self::Regex(regex) => regex.as_str().contains(r"\["),
            Self::Name(_) | Self::Part(_) => true,
        }
    }
}

fn spellings(name: &str) -> impl Iterator<Item = Cow<'_, str>> {
    [name.into(), printable(name), frame(name)].into_iter()
}

fn is_spelled(name: &str, text: &str) -> bool {
    let mut pieces = text.split(ELLIPSIS);
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
    let Some(last) = last else { return name == text };
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let after = |rest: &'_ str, piece: &str| Some(rest.find(piece)? + piece.len());
    middle.is_some_and(|middle| {
        pieces.try_fold(0, |at, piece| Some(at + after(&middle[at..], piece)?)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 10] = [
        "Job::operator()",
        "Job::operator[]",
        "libc.so.6+0x8612b",
        "libc.so.6+0x8612b0",
        "nanosleep",
        "do_nanosleep",
        "Outer$Inner.run",
        "Outer",
        "<[u8; 4]>::read::{closure#0}",
        "Channel<Message<Job>>::recv",
    ];

    fn matched(text: &str) -> Vec<usize> {
        let matcher = text.parse::<Pattern>().unwrap().resolve(NAMES).unwrap();
        (0..NAMES.len()).filter(|&at| matcher.is_match(NAMES[at])).collect()
    }

    #[test]
    fn a_pasted_name_stands_for_itself() {
        for (text, name) in [
            ("Job::operator()", 0),
            ("operator()", 0),
            ("operator[]", 1),
            (" libc.so.6+0x8612b ", 2),
            ("Outer$Inner.run", 6),
            ("<[u8: 4]>::read::{closure#0}", 8),
            ("Channel<…>::recv", 9),
        ] {
            assert_eq!(matched(text), [name], "{text}");
        }
    }

    #[test]
    fn an_expression_keeps_its_meaning() {
        for (text, names) in [
            ("nanosleep", &[4, 5][..]),
            ("^nanosleep$", &[4]),
            ("Outer$", &[7]),
            ("libc.so", &[2, 3]),
            ("recv|run", &[6, 9]),
            ("nanosleep()", &[4, 5]),
            ("[xz]86", &[2, 3]),
        ] {
            assert_eq!(matched(text), names, "{text}");
        }
    }

    #[test]
    fn what_is_neither_is_refused() {
        assert!("(".parse::<Pattern>().unwrap_err().0.contains("unclosed group"));
        let error = "main(".parse::<Pattern>().unwrap().resolve(NAMES).unwrap_err();
        assert!(matches!(error, Error::Usage(cause) if cause.contains("unclosed group")));
    }
}
