//! Text inside XML and HTML.

use offtrace_format::printable;

/// Safe between tags and inside a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable(text).into_owned(), |text, (c, entity)| text.replace(*c, entity))
}
