//! Names the code that several functions share.
//!
//! Compilers and linkers fold identical functions into one, and nothing tells which of them was
//! called. The symbol of such code lists them all, with the likeliest name first.

use super::demangle::{demangle, without_clone_suffix};

pub const SEPARATOR: &str = " | ";
/// Stands for the names that are left out.
const OTHERS: &str = "...";
const MAX_SHOWN: usize = 3;
const MAX_LISTED: usize = 8;

/// The symbol for code that has these names, as the recorder would have stored it.
pub fn join<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut twins: Vec<&str> = Vec::new();
    for name in names {
        if twins.iter().any(|twin| is_alias(name, twin) || is_alias(twin, name)) {
            continue;
        } else if twins.len() == MAX_LISTED {
            twins.push(OTHERS);
            break;
        }
        twins.push(name);
    }
    twins.join(SEPARATOR)
}

/// `None` if all read the same, as do a class's two constructors and a generic's instances.
pub fn demangle_all(symbol: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in symbol.split(SEPARATOR).take(MAX_LISTED + 1) {
        let name = demangle(without_clone_suffix(name));
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if names.len() > MAX_SHOWN {
        names.splice(MAX_SHOWN.., [OTHERS.to_owned()]);
    }
    (names.len() > 1).then(|| names.join(SEPARATOR))
}

pub fn first(symbol: &str) -> &str {
    symbol.split(SEPARATOR).next().unwrap_or(symbol)
}

/// A symbol table does not tell an alias from a twin, but an alias is spelled after its function:
/// `__libc_open`, `open64`, `open@GLIBC_2.2` or `open.localalias`. The recorder has the same rule.
fn is_alias(name: &str, of: &str) -> bool {
    let is_internal = name.starts_with("__") || name.starts_with("_IO_");
    // glibc marks a function's newer versions so.
    let words = |name| format!("_{}_", stem(name)).replace("_new_", "_").replace("64_", "_");
    name.strip_prefix(of).is_some_and(|suffix| suffix.starts_with('.'))
        || stem(name) == stem(of)
        || is_internal && words(name).contains(&words(of))
}

fn stem(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name).trim_start_matches('_');
    name.strip_suffix("64").unwrap_or(name)
}
