//! Masks whatever could be a secret in a command line. It reads no file and keeps no state.
//!
//! A word is kept only if a rule knows it to be harmless, since a list of bad words would miss some.
//! Such a list serves only to trust the value of `--password` even less than any other.

mod arguments;
mod paths;
mod programs;
#[cfg(test)]
mod tests;
mod titles;
mod words;

use offtrace_format::Text;

use crate::CommandLines;
pub use paths::stored_path;
use programs::{Interpreter, Program};
use words::MASK;

/// Wrappers nest, so this bounds the recursion too.
const MAX_WORDS: usize = 512;
/// In a shell's `-c` string, these end a simple command.
const SEPARATORS: &str = ";&|<>\n";
/// After one of these, only the shell can tell where a word ends.
const QUOTES_AND_EXPANSIONS: &str = "'\"\\$`(){}#";

/// An argument vector as the trace stores it. Of one that is left out, only the program remains.
pub fn stored(vector: &[impl AsRef<[u8]>], policy: CommandLines) -> Text {
    match policy {
        CommandLines::Whole => {
            Text::new(Vec::from_iter(vector.iter().map(AsRef::as_ref)).join(&b' ').trim_ascii_end())
        }
        CommandLines::Masked => Text::new(mask(vector).join(" ")),
        CommandLines::Omitted => Text::new(mask(vector).first().map_or("", String::as_str)),
    }
}

/// The program and its arguments, with [`MASK`] for all that is not known to be harmless. A title
/// that a program gave itself is split into its words.
pub fn mask(vector: &[impl AsRef<[u8]>]) -> Vec<String> {
    let texts = Vec::from_iter(vector.iter().map(|word| String::from_utf8_lossy(word.as_ref())));
    let mut given = Vec::from_iter(texts.iter().map(AsRef::as_ref));
    // What is left of the arguments' space behind a title.
    while given.pop_if(|word: &mut &str| word.trim().is_empty()).is_some() {}
    let mut shown = command(&given[..given.len().min(MAX_WORDS)]);
    shown.extend((given.len() > MAX_WORDS).then(|| MASK.to_owned()));
    shown.iter().map(|word| words::without_random_runs(word)).collect()
}

fn command(given: &[&str]) -> Vec<String> {
    let Some((&name, rest)) = given.split_first() else { return Vec::new() };
    if name.contains(char::is_whitespace) {
        return [titles::mask(name), arguments::mask(rest, Program::Other)].concat();
    }
    let rest = match Program::named(name) {
        Program::Wrapper => wrapped(rest),
        Program::Interpreter(interpreter) => interpreted(rest, interpreter),
        program => arguments::mask(rest, program),
    };
    [vec![words::program(name)], rest].concat()
}

/// The options and variables of `sudo` or `env`, and then a command.
fn wrapped(given: &[&str]) -> Vec<String> {
    let (own, inner) = given.split_at(inner_program(given).unwrap_or(given.len()));
    [arguments::mask(own, Program::Other), command(inner)].concat()
}

fn inner_program(given: &[&str]) -> Option<usize> {
    // In `sudo -E login hunter2`, nothing tells the program from the value of an option.
    let (mut has_passed_a_candidate, mut option) = (false, None);
    for (position, &word) in given.iter().enumerate() {
        let before = option.take();
        let is_known = Program::named(word) != Program::Other;
        if word.starts_with('-') {
            option = Some(word).filter(|&word| word != "--" && !word.contains('='));
        } else if word.contains('=') || words::is_amount(word) || before == Some("-u") {
            // A variable, a time limit or a user.
        } else if before.is_some() && !is_known {
            has_passed_a_candidate = true;
        } else {
            let is_program = !has_passed_a_candidate || is_known || words::is_path(word);
            return (is_program && words::is_name(word)).then_some(position);
        }
    }
    None
}

/// The interpreter's own options, the script or module, and then its arguments. An option that is
/// not known may stand for the script, as `-e` does, so no script is looked for behind it.
fn interpreted(given: &[&str], interpreter: &Interpreter) -> Vec<String> {
    let (mut shown, mut rest, mut is_inline) = (Vec::new(), given, false);
    let mut script = "";
    while let [word, following @ ..] = rest {
        let letters = word.strip_prefix('-').filter(|it| interpreter.has_letters(it));
        let has_value = interpreter.valued.contains(word)
            || interpreter.is_shell && letters.is_some_and(|it| it.ends_with('o'));
        is_inline |= interpreter.is_shell && letters.is_some_and(|it| it.contains('c'));
        match following {
            _ if !word.starts_with('-') => {
                shown.push(if is_inline { shell_string(word) } else { words::name(word) });
                (script, rest) = (word, following);
                break;
            }
            [value, after @ ..] if has_value || interpreter.naming_script.contains(word) => {
                shown.extend([(*word).to_owned(), words::name(value)]);
                rest = after;
                if !has_value {
                    script = value;
                    break;
                }
                continue;
            }
            _ if letters.is_some() => shown.push((*word).to_owned()),
            _ if interpreter.prefixes.iter().any(|prefix| word.starts_with(prefix)) => {
                shown.push(arguments::option(word, Program::FileTool));
            }
            _ => break,
        }
        rest = following;
    }
    let program = match Program::named(script) {
        // Behind `sh -c STRING`, no word is a subcommand.
        _ if is_inline => Program::Opaque,
        Program::AppServer => Program::AppServer,
        _ => Program::Other,
    };
    [shown, arguments::mask(rest, program)].concat()
}

/// The first command of a `-c` string, as far as spaces alone divide its words.
fn shell_string(script: &str) -> String {
    let is_special = |c: char| {
        SEPARATORS.contains(c) || QUOTES_AND_EXPANSIONS.contains(c) || c.is_control() && c != '\t'
    };
    let (simple, rest) = script.split_at(script.find(is_special).unwrap_or(script.len()));
    let mut given = Vec::from_iter(simple.splitn(MAX_WORDS, [' ', '\t']));
    if rest.starts_with(|c| !SEPARATORS.contains(c)) {
        given.pop();
    }
    given.retain(|word| !word.is_empty());
    let mut shown = wrapped(&given);
    shown.extend((!rest.is_empty()).then(|| MASK.to_owned()));
    shown.join(" ")
}
