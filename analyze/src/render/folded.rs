//! Writes folded stacks: one line for each, as `offcputime -f` does.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use offtrace_format::printable;

use crate::view::Line;

/// A name as one frame of a line. The format has no way to escape `;`.
pub fn frame(name: &str) -> Cow<'_, str> {
    match printable(name) {
        name if name.trim().is_empty() => "[unnamed]".into(),
        name if name.contains(';') => name.replace(';', ":").into(),
        name => name,
    }
}

/// Readers take a line that starts with `#` for a comment, strip its spaces, and take a number at
/// the end of the last frame for a second weight.
fn unambiguous(mut line: String) -> String {
    if line.starts_with(|c: char| c == '#' || c.is_whitespace()) {
        line.insert(0, '_');
    }
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
    if let Some((before, _)) = line.rsplit_once(' ').filter(|(_, last)| is_number(last)) {
        line.replace_range(before.len()..=before.len(), "_");
    }
    line
}

/// Weights are divided by `unit`, and rounded after summing.
pub fn write(lines: &[Line], unit: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut sums = BTreeMap::<String, u64>::new();
    for line in lines {
        let frames: Vec<_> = line.all_labels().map(|label| frame(&label.text)).collect();
        let sum = sums.entry(unambiguous(frames.join(";"))).or_default();
        *sum = sum.saturating_add(line.weight);
    }
    let rounded = sums.into_iter().map(|(stack, sum)| (stack, sum.saturating_add(unit / 2) / unit));
    rounded
        .filter(|&(_, weight)| weight > 0)
        .try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_changes_the_meaning_of_a_line() {
        assert_eq!(frame("<[u8; 4]>::read\n"), r"<[u8: 4]>::read\n");
        assert_eq!(frame(" "), "[unnamed]");
        assert_eq!(unambiguous("# pool 7".into()), "_# pool_7");
        assert_eq!(unambiguous("pool 7;read ".into()), "pool 7;read_");
    }
}
