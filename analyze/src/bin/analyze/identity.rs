//! The name that this program was called by, and the hints for a mistyped command line.

use std::path::Path;

use clap::Command;
use offtrace_analyze::Error;

/// So many letters of a view's name may be wrong.
const MAX_TYPOS: usize = 2;
const OTHER_WORDS: [(&str, &str); 6] = [
    ("flame", "flamegraph"),
    ("svg", "flamegraph"),
    ("html", "report"),
    ("compare", "diff"),
    ("collapse", "folded"),
    ("script", "dump"),
];
const FIRST_EXAMPLES: &str = "\
Examples:
  offtrace run -- make -j8                   record a command, and say why it waited
  offtrace record -p 1234 -d 10s             record a running process into offcpu.trace";

pub fn name() -> &'static str {
    let is_offtrace = std::env::args_os().next().is_some_and(|name| name == "offtrace");
    if is_offtrace { "offtrace" } else { "analyze" }
}

/// As `offtrace`, it also lists what that hands to `record`.
pub fn adapted(command: Command) -> Command {
    if name() != "offtrace" {
        return command;
    }
    let examples = command.get_after_help().unwrap_or_default().to_string();
    let examples = examples.replace("  analyze", "  offtrace").replace("Examples:", FIRST_EXAMPLES);
    let run = "Record a command and print its summary; see `offtrace run --help`";
    let record = "Record into a trace, as `record` does; see `offtrace record --help`";
    let tasks = [("run", run), ("record", record)];
    command
        .name("offtrace")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Record why threads wait, and say why. Without a view, print the summary of a trace")
        .after_help(examples)
        .subcommands(tasks.map(|(name, about)| Command::new(name).about(about).display_order(0)))
}

/// What the first argument was meant to be, if it is no file and nearly a view.
pub fn meant_view(command: &Command) -> Option<String> {
    let typed = std::env::args_os().nth(1)?.into_string().ok()?;
    if typed.starts_with('-')
        || Path::new(&typed).exists()
        || command.find_subcommand(&typed).is_some()
    {
        return None;
    }
    let word = typed.trim().to_lowercase();
    let names = command.get_subcommands().map(Command::get_name).chain(["record", "run"]);
    let names = names.map(|name| (name, name)).chain(OTHER_WORDS);
    let distance = |name: &str| match word.len() >= 4 && name.starts_with(&word) {
        true => 0,
        false => strsim::damerau_levenshtein(&word, name),
    };
    let (typos, name) = names.map(|(spelled, name)| (distance(spelled), name)).min()?;
    let program = if command.find_subcommand(name).is_some() { self::name() } else { "offtrace" };
    (typos <= MAX_TYPOS.min(word.len() / 3))
        .then(|| format!("{typed:?} is no view and no file; did you mean `{program} {name}`?"))
}

/// A mistyped view, or a second id, is taken for a trace. Its error says so too.
pub fn with_hint(error: &Error, command: &Command) -> String {
    match error {
        Error::Open { path, .. } if path.as_bytes().iter().all(u8::is_ascii_digit) => {
            format!("{error}, or join ids with commas, as in -p 12,{path}")
        }
        Error::Open { path, .. } => meant_view(command).unwrap_or_else(|| match path.as_bytes() {
            b"offcpu.trace" => format!("{error}, or make one with `offtrace run -- COMMAND`"),
            word if word.iter().all(u8::is_ascii_lowercase) => {
                format!("{error}, or a view that `{} --help` lists", name())
            }
            _ => error.to_string(),
        }),
        _ => error.to_string(),
    }
}
