//! Writes folded stacks: one line for each, as `offcputime -f` does.

use std::collections::BTreeMap;
use std::io::{self, Write};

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

/// Each stack has its frames joined by `;`. Weights are divided by `unit`, and rounded after summing.
pub fn write(
    stacks: impl Iterator<Item = (String, u64)>,
    unit: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut sums = BTreeMap::<String, u64>::new();
    for (stack, weight) in stacks {
        let sum = sums.entry(unambiguous(stack)).or_default();
        *sum = sum.saturating_add(weight);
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
        assert_eq!(unambiguous("# pool 7".into()), "_# pool_7");
        assert_eq!(unambiguous("pool 7;read ".into()), "pool 7;read_");
    }
}
