//! The language that rules are written in, and the text of a stack that they are matched against.
//!
//! A pattern is a regular expression for a whole function name. `A > B` means that A calls B
//! directly, and ` <leaf>` that only the way into the kernel, or the scheduler, follows. Names have
//! no generic arguments, so a Rust method is `path::Type::method` under either mangling.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::base::ids::LocationIx;
use crate::stacks::symbolize::symbolizer::Stacks;

/// Stands for kernel frames that are missing, as without `CAP_SYSLOG`.
const NAMELESS: &str = "[kernel]";

/// Alternatives, compiled when a stack first gets as far as them.
pub struct Patterns {
    sources: &'static [&'static str],
    regex: OnceLock<Regex>,
}

impl Patterns {
    pub const fn new(sources: &'static [&'static str]) -> Self {
        Self { sources, regex: OnceLock::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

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
            let pattern = self.sources.join("|").replace(" > ", r"\n").replace(" <leaf>", r"\z");
            // No class may reach into the next frame.
            let pattern = format!("^(?:{})$", pattern.replace("[^", r"[^\n"));
            let regex = RegexBuilder::new(&pattern).multi_line(true).unicode(false).build();
            regex.expect("the built-in patterns are valid")
        })
    }
}

pub fn kernel_text(stacks: &Stacks, kernel: &[LocationIx]) -> Vec<u8> {
    // `schedule_timeout` and its kin are trimmed too: they say how it sleeps, not why.
    let names = stacks.trim_kernel(kernel, false).iter().map(|&location| stacks.name(location));
    let names = names.map(|name| name.split('.').next().unwrap_or(name).into());
    if kernel.is_empty() { NAMELESS.into() } else { lines(names) }
}

pub fn user_text(stacks: &Stacks, user: &[LocationIx]) -> Vec<u8> {
    let user = stacks.down_to_library_call(user);
    lines(user.iter().flat_map(|&location| {
        // A Python function is matched as the interpreter's own perf map names it.
        let file = stacks.source_file(location).filter(|file| file != "[java]");
        stacks.functions(location).iter().map(move |function| match &file {
            Some(file) => format!("py::{}:{file}", function.name).into(),
            None => without_generics(function.first_name()),
        })
    }))
}

/// One name on each line.
fn lines<'a>(names: impl Iterator<Item = Cow<'a, str>>) -> Vec<u8> {
    let mut text = Vec::new();
    for name in names {
        text.extend(name.bytes().map(|byte| if byte == b'\n' { b' ' } else { byte }));
        text.push(b'\n');
    }
    text.pop();
    text
}

/// `<a::B<T> as c::D>::f::<U>` is `a::B::f`. A name whose brackets do not match stays as it is.
fn without_generics(name: &str) -> Cow<'_, str> {
    // A JIT's `<module>` and `<init>` are no arguments.
    if !name.contains('<') || !name.contains("::") || name.starts_with("py::") {
        return name.into();
    }
    let (rest, mut is_in_type) = name.strip_prefix('<').map_or((name, false), |rest| (rest, true));
    let (mut plain, mut depth) = (String::new(), 0_usize);
    for (c, before) in rest.chars().zip(std::iter::once(' ').chain(rest.chars())) {
        match c {
            '<' => {
                plain.truncate(plain.trim_end_matches("::").len());
                depth += 1;
            }
            '>' if before == '-' => {}
            '>' if depth > 0 => depth -= 1,
            '>' if std::mem::take(&mut is_in_type) => {
                plain.truncate(plain.find(" as ").unwrap_or(plain.len()));
            }
            '>' => return name.into(),
            _ if depth == 0 => plain.push(c),
            _ => {}
        }
    }
    if depth == 0 && !is_in_type { plain.into() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_give_one_name() {
        for (name, plain) in [
            ("a::Queue<T>::pop", "a::Queue::pop"),
            ("<a::Queue<std::sync::Mutex<fn() -> u8>>>::pop::<u8>", "a::Queue::pop"),
            ("<a::Queue<T> as core::ops::Drop>::drop", "a::Queue::drop"),
            ("a::run::<u8>::{closure#0}", "a::run::{closure#0}"),
            ("a::Key::operator<", "a::Key::operator<"),
            ("a::Key::operator>>", "a::Key::operator>>"),
            ("py::<module>:a.py", "py::<module>:a.py"),
        ] {
            assert_eq!(without_generics(name), plain);
        }
    }
}
