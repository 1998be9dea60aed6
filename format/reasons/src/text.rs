//! The text of a stack that the rules are matched against.

use std::borrow::Cow;

use crate::runtimes;

/// Stands for kernel frames that are missing, as without `CAP_SYSLOG`.
const NAMELESS: &str = "[kernel]";

/// A stack with its names. Each is asked for only when a rule needs it.
pub trait StackText {
    /// As [`user_text`] makes it, without the helpers by which the C library enters the kernel.
    fn user(&self) -> Vec<u8>;
    /// As [`kernel_text`] makes it, without the scheduler's frames at the leaf.
    fn kernel(&self) -> Vec<u8>;
    /// It has kernel frames, but none of the scheduler's: it was read from `/proc`.
    fn lacks_scheduler(&self) -> bool;
    /// Some of its functions are an interpreter's or a JIT's.
    fn has_jit_names(&self) -> bool;
}

/// `names` run from the root. `None` is a stack without kernel frames.
pub fn kernel_text<'a>(names: Option<impl Iterator<Item = &'a str>>) -> Vec<u8> {
    let plain = |name: &'a str| name.split('.').next().unwrap_or(name).into();
    names.map_or_else(|| NAMELESS.into(), |names| lines(names.map(plain)))
}

/// `functions` run from the root: each one's demangled name, and its file if it is interpreted.
pub fn user_text<'a>(functions: impl Iterator<Item = (&'a str, Option<String>)>) -> Vec<u8> {
    lines(functions.map(|(name, file)| {
        match file.map(|file| (runtimes::of_file(&file).prefix, file)) {
            None | Some(("", _)) => without_generics(name),
            Some((prefix, file)) => format!("{prefix}{name}:{file}").into(),
        }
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
