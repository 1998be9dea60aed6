//! Names as the host had them, and how to show them without letting them act.

use std::borrow::Cow;
use std::fmt::{self, Write};

use bincode::{Decode, Encode};

use crate::MAX_TEXT_BYTES;

/// A name from the host: any bytes. It displays as [`printable`] text.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Text(Vec<u8>);

impl Text {
    /// Keeps the first [`MAX_TEXT_BYTES`] of `bytes`.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self(bytes[..bytes.len().min(MAX_TEXT_BYTES)].to_vec())
    }

    /// The bytes as they are.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The text, with each byte that is not UTF-8 spelled `\xNN`. Control characters stay.
    pub fn to_utf8(&self) -> String {
        let mut text = String::with_capacity(self.0.len());
        for piece in self.0.utf8_chunks() {
            text.push_str(piece.valid());
            for byte in piece.invalid() {
                let _ = write!(text, "\\x{byte:02x}");
            }
        }
        text
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.to_utf8()))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_utf8().fmt(f)
    }
}

/// Spells out every character that could end a line, steer a terminal, reorder the text around it
/// or make XML invalid.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        let _ = match c {
            '\n' | '\r' | '\t' => write!(safe, "{}", c.escape_default()),
            _ if c.is_ascii_control() => write!(safe, "\\x{:02x}", u32::from(c)),
            _ if acts(c) => write!(safe, "{}", c.escape_unicode()),
            _ => safe.write_char(c),
        };
    }
    Cow::Owned(safe)
}

fn acts(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_acts_is_displayed() {
        let text = Text::new(b"a\n\x1b[2J\xff\xc2\x9b\xe2\x80\xae\xef\xbf\xbf\xc3\xa9");
        assert_eq!(text.to_string(), r"a\n\x1b[2J\xff\u{9b}\u{202e}\u{ffff}é");
    }
}
