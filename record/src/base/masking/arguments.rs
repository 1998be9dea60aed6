//! Masks the options and operands of one program.

use super::programs::Program;
use super::words::{self, MASK, consists_of, is_name, lists};

/// Kept at the head of the operands, and nowhere else: `-p test` is a password.
const SUBCOMMANDS: &str = "add agent all apply beat bench build check checkout ci clean clippy \
    clone cluster commit compile compose consumer daemon deploy diff doc down download dump exec \
    export fetch fmt gc generate get idle import init install lint list load log login manager \
    master migrate package pull push rebase restart restore run runserver scheduler serve server \
    start status stop sync test up update upgrade verify vet watch web worker";
/// Their values are names or amounts.
const HARMLESS_OPTIONS: &str = "-j --bin --concurrency --crate-name --jobs --log-level --loglevel \
    --max-old-space-size --mode --package --port --processes --profile --queue --role --target \
    --threads --timeout --type --workers";
const BUILD_OPTIONS: &str = "-C -I -f -l --directory --file";
/// As in `-XX:+UseG1GC`.
const OPTIONS_WITH_COLON: &str = "XX Xlint Xlog Xshare agentlib agentpath ea javaagent verbose";
/// Any other word behind one dash can be a letter and its value, as in `-pSECRET`.
const SINGLE_DASH_NAMES: &str = "addr bind config debug dir file help host in input listen name \
    out output pass passin passout password port quiet server token user verbose version";

pub fn mask<'a>(given: &[&'a str], program: Program) -> Vec<String> {
    // The option that the next word may be the value of.
    let mut open_option = None;
    let mut is_at_head = program != Program::Opaque;
    let mut has_target = false;
    let masked = |&word: &&'a str| {
        let before = open_option.take();
        if word.starts_with('-') {
            open_option = Some(word).filter(|word| !word.contains('=') && !is_level(word));
            return option(word, program);
        }
        let is_subcommand = before.is_none() && is_at_head && lists(SUBCOMMANDS, word);
        is_at_head &= is_subcommand || before.is_some();
        if let Some(option) = before.filter(|option| words::hints_at_secret(option)) {
            return words::value_of(option, word);
        } else if program == Program::AppServer && words::is_python_object(word) {
            return word.to_owned();
        }
        let is_name_expected = match program {
            _ if before.is_some_and(|option| lists(HARMLESS_OPTIONS, option)) => true,
            Program::FileTool => !before.is_some_and(|option| option.starts_with("--")),
            Program::BuildTool if before.is_some_and(|option| lists(BUILD_OPTIONS, option)) => true,
            // Some makefiles read the later targets as the arguments of the first.
            Program::BuildTool => is_name(word) && !std::mem::replace(&mut has_target, true),
            _ => false,
        };
        if is_subcommand || is_name_expected && is_name(word) {
            return word.to_owned();
        }
        assignment(word, before.is_some()).unwrap_or_else(|| words::value(word))
    };
    given.iter().map(masked).collect()
}

/// `word` begins with a dash.
pub fn option(word: &str, program: Program) -> String {
    let (name, value) = word.split_once('=').map_or((word, None), |(name, it)| (name, Some(it)));
    let bare = name.trim_start_matches('-');
    let is_long = name.starts_with("--");
    let is_only_a_name = match bare.as_bytes() {
        [] => true,
        _ if is_long => is_key(bare),
        [letter] => letter.is_ascii_alphabetic(),
        _ if program == Program::FileTool => match bare.split_once(':') {
            Some((family, rest)) => lists(OPTIONS_WITH_COLON, family) && is_name(rest),
            None => is_name(bare),
        },
        [b'D', ..] => value.is_some_and(is_more_than_padding) && consists_of(bare, "._-:"),
        _ => lists(SINGLE_DASH_NAMES, bare) || is_level(word),
    };
    match value {
        None if is_only_a_name => word.to_owned(),
        Some(value) if is_only_a_name && lists(HARMLESS_OPTIONS, name) => {
            format!("{name}={}", words::name(value))
        }
        Some(value) if is_only_a_name => format!("{name}={}", words::value_of(name, value)),
        _ if is_long => format!("--{MASK}"),
        _ => match word.split_at_checked(2) {
            Some((_, attached)) if words::is_anchored_path(attached) => word.to_owned(),
            Some((letter, _)) if letter.ends_with(char::is_alphabetic) => format!("{letter}{MASK}"),
            _ => format!("-{MASK}"),
        },
    }
}

/// As `-j8` and `-O2`.
fn is_level(word: &str) -> bool {
    let digits = word.strip_prefix("-j").or(word.strip_prefix("-O"));
    digits.is_some_and(|digits| digits.parse::<u8>().is_ok())
}

/// Words in lower case or in camel case. A random string mixes both cases with digits.
fn is_key(word: &str) -> bool {
    let is_mixed = word.contains(char::is_uppercase) && word.contains(char::is_numeric);
    word.starts_with(char::is_lowercase) && consists_of(word, "._-") && !is_mixed
}

/// Base64 ends in `=`, and what stands before that is no name.
fn is_more_than_padding(value: &str) -> bool {
    value.contains(|c| c != '=')
}

/// `KEY=value`. Behind an option it may be a password with `=` in it, unless it is like a variable.
fn assignment(word: &str, may_be_a_value: bool) -> Option<String> {
    let (key, value) = word.split_once('=').filter(|(_, value)| is_more_than_padding(value))?;
    let is_variable = key.starts_with(char::is_uppercase)
        && consists_of(key, "_")
        && !key.contains(char::is_lowercase);
    let is_setting = !may_be_a_value && is_key(key) && !key.contains(char::is_numeric);
    (is_variable || is_setting).then(|| format!("{key}={}", words::value_of(key, value)))
}
