//! Makes symbol names readable.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// A short mangled name can stand for gigabytes. Past this length it stays mangled.
const MAX_DEMANGLED_BYTES: usize = 8 << 10;
/// Compilers add these, with a number, to the copies of a function that they specialize.
const CLONE_WORDS: [&str; 8] =
    ["isra", "constprop", "part", "cold", "lto_priv", "llvm", "__uniq", "specialized"];

/// Rust names lose their hash, C++ names their parameters, and C names their version.
pub fn demangle(symbol: &str) -> String {
    let symbol = match symbol.split_once('@') {
        // A JIT's names may hold `@` too, as in a package's path.
        Some((name, version)) if is_identifier(name) && is_version(version) => name,
        _ => symbol,
    };
    let mut readable = Bounded(String::new());
    let is_demangled = if !symbol.starts_with('_') {
        false
    } else if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(readable, "{rust:#}").is_ok()
    } else {
        let options = DemangleOptions::new().no_params().no_return_type();
        symbol.starts_with("_Z")
            && cpp_demangle::Symbol::new(symbol)
                .is_ok_and(|cpp| cpp.structured_demangle(&mut readable, &options).is_ok())
    };
    if is_demangled && !readable.0.is_empty() { readable.0 } else { symbol.to_owned() }
}

/// `wait.constprop.0.isra.0` is `wait`. The suffixes differ from build to build.
pub fn without_clone_suffix(mut symbol: &str) -> &str {
    while let Some((rest, number)) = symbol.rsplit_once('.')
        && let Some((name, word)) = rest.rsplit_once('.')
        && !name.is_empty()
        && !number.is_empty()
        && number.bytes().all(|byte| byte.is_ascii_digit())
        && CLONE_WORDS.contains(&word)
    {
        symbol = name;
    }
    symbol
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_version(text: &str) -> bool {
    text.trim_start_matches('@').split('.').all(is_identifier) && text != "plt"
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_their_language() {
        for (symbol, name) in [
            ("_ZN3std6thread5sleep17h0123456789abcdefE", "std::thread::sleep"),
            ("_RNvNtCs1234_3std6thread5sleep", "std::thread::sleep"),
            ("_ZN5store5Table4lockEi", "store::Table::lock"),
            (
                "_ZNSt6vectorIiSaIiEE9push_backERKi",
                "std::vector<int, std::allocator<int> >::push_back",
            ),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("do_wait.constprop.0.isra.12", "do_wait"),
            // These only look mangled, cloned or versioned.
            ("i", "i"),
            ("main.part", "main.part"),
            ("JS:~get /app/@scope/a.js:3", "JS:~get /app/@scope/a.js:3"),
        ] {
            assert_eq!(demangle(without_clone_suffix(symbol)), name);
        }
    }
}
