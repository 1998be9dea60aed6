//! The language that rules are written in.
//!
//! A pattern is a regular expression for a whole function name. `A > B` means that A calls B
//! directly, and ` <leaf>` that only the way into the kernel, or the scheduler, follows. Names have
//! no generic arguments, so a Rust method is `path::Type::method` under either mangling.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::runtimes::{RUNTIMES, RuntimeRules};

/// One of the lists that each runtime has.
pub type RuntimeList = fn(&RuntimeRules) -> &'static [&'static str];

/// Alternatives, compiled when a stack first gets as far as them.
pub struct Patterns {
    sources: &'static [&'static str],
    of_runtimes: Option<RuntimeList>,
    regex: OnceLock<Regex>,
}

impl Patterns {
    /// Each source is one alternative.
    pub const fn new(sources: &'static [&'static str]) -> Self {
        Self { sources, of_runtimes: None, regex: OnceLock::new() }
    }

    /// The same, with those of every runtime.
    pub const fn with_runtimes(theirs: RuntimeList, sources: &'static [&'static str]) -> Self {
        Self { sources, of_runtimes: Some(theirs), regex: OnceLock::new() }
    }

    /// It has none.
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.of_runtimes.is_none()
    }

    /// `text` is that of a [`StackText`](crate::StackText).
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.regex().is_match(text)
    }

    /// The last function of the first match, counted from the root with inlined ones.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        let end = self.regex().find(text)?.end();
        Some(text[..end].iter().filter(|&&byte| byte == b'\n').count())
    }

    #[expect(clippy::expect_used, reason = "the patterns are constants, and tests compile each")]
    fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let theirs =
                self.of_runtimes.into_iter().flat_map(|list| RUNTIMES.into_iter().flat_map(list));
            let all = Vec::from_iter(self.sources.iter().chain(theirs).copied());
            let pattern = all.join("|").replace(" > ", r"\n").replace(" <leaf>", r"\z");
            // No class may reach into the next frame.
            let pattern = format!("^(?:{})$", pattern.replace("[^", r"[^\n"));
            let regex = RegexBuilder::new(&pattern).multi_line(true).unicode(false).build();
            regex.expect("the built-in patterns are valid")
        })
    }
}
