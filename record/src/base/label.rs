//! A name and a value that the user attaches to a recording.

use std::fmt;
use std::str::FromStr;

use crate::base::span::unquoted;

const MAX_BYTES: usize = 256;

/// Such as the service or its version. It parses from `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub(crate) key: String,
    value: String,
}

/// The text is no [`Label`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseLabelError(&'static str);

impl FromStr for Label {
    type Err = ParseLabelError;

    fn from_str(text: &str) -> Result<Self, ParseLabelError> {
        let shape = ParseLabelError("write KEY=VALUE, such as service=cart");
        let (key, value) = unquoted(text).split_once('=').ok_or(shape)?;
        let (key, value) = (unquoted(key), unquoted(value));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./".contains(c);
        Err(ParseLabelError(if key.is_empty() || !key.chars().all(is_plain) {
            "a label's key has only ASCII letters, digits and _ - . /"
        } else if key.len() + value.len() > MAX_BYTES {
            "a label has at most 256 bytes"
        } else {
            return Ok(Self { key: key.into(), value: value.into() });
        }))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_forms_give_the_clean_one_and_others_a_reason() {
        for text in
            ["version=1.2=rc", " version = 1.2=rc\n", "'version=1.2=rc'", "version=\"1.2=rc\""]
        {
            assert_eq!(text.parse::<Label>().unwrap().to_string(), "version=1.2=rc", "{text}");
        }
        for (text, word) in [("cart", "KEY=VALUE"), ("=cart", "key"), ("my key=1", "key")] {
            assert!(text.parse::<Label>().unwrap_err().to_string().contains(word), "{text}");
        }
    }
}
