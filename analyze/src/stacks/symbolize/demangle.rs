//! Makes symbol names readable.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

use super::cxx20;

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
    let readable = if !symbol.starts_with('_') {
        dotnet_method(symbol)
    } else if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let mut readable = Bounded(String::new());
        write!(readable, "{rust:#}").ok().map(|()| readable.0)
    } else if symbol.starts_with("_Z") {
        demangle_cpp(symbol).or_else(|| demangle_cpp(&cxx20::simplified(symbol)?))
    } else {
        None
    };
    readable.filter(|name| !name.is_empty()).unwrap_or_else(|| symbol.to_owned())
}

/// `instance void [app] Shop.Cart::Add(int32)[QuickJitted]` is `Shop.Cart.Add`.
fn dotnet_method(symbol: &str) -> Option<String> {
    let (front, rest) = symbol.strip_suffix(']')?.split_once("::")?;
    let (class, method) = (front.rsplit_once("] ")?.1, rest.split_once('(')?.0);
    Some(format!("{class}.{}", method.trim_start_matches('.')))
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    let mut readable = Bounded(String::new());
    let options = DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut readable, &options).ok()?;
    Some(readable.0)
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

    /// Clang 23 wrote the symbols. The names are LLVM's, in the spelling of `cpp_demangle`.
    #[test]
    fn cxx20_names_read_without_their_constraints() {
        for (symbol, name) in [
            ("_ZN3app1bITkNS_4LikeIiEEiEEvT_", "app::b<int>"),
            ("_ZN3app1cITpTkNS_2SmEJiNS_3JobEEEEvDpT_", "app::c<int, app::Job>"),
            ("_ZN3app1hITnDaLi3ETtTpTyESt6vectorEEvv", "app::h<3, std::vector>"),
            ("_ZN3app3JobC2ITkNS_2SmEiEET_S2_", "app::Job::Job<int>"),
            ("_ZN3app4gen2ITkNS_2SmEiEESt9generatorIT_vvES2_.resume", "app::gen2<int>"),
            ("_ZN2nsW2shW4core1tINS_S1_1WEEEvT_", "ns::t<ns::W>"),
            (
                "_ZNKSt8__detail10_Synth3wayclIPN3app3JobES4_EEDaRKT_RKT0_QrqXltfp_fp0_RNS_18__boolean_testableEXltfp0_fp_RNS_18__boolean_testableEE",
                "std::__detail::_Synth3way::operator()<app::Job*, app::Job*>",
            ),
            (
                "_ZNSt4pairItPKcEC2IiS1_Qaacl16_S_constructibleITL0__TL0_0_EEntcl10_S_danglesIS4_S5_EEEEOT_OT0_",
                "std::pair<unsigned short, char const*>::pair<int, char const*>",
            ),
            (
                "_ZZN3app3BoxINS_3JobEE1fEvQ2SmIT_EENKUlTpTyDpT_E_clIJiS1_EEEDaS5_",
                "app::Box<app::Job>::f()::{lambda(auto:1...)#1}::operator()<int, app::Job> const",
            ),
            // Substitutions behind a constraint, and into one.
            ("_Z1fITkN1a1CE1XS1_EvT_T0_", "f<X, X>"),
            ("_Z1fITkN1a1CENS0_1XEEvT_", "f<...>"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
        let endless = format!("_Z1fITk{}", "1CIP".repeat(100_000));
        assert_eq!(demangle(&endless), endless);
    }
}
