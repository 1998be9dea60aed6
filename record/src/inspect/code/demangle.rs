//! Spells a symbol as its language does, to compare it with what a user or a rule names.

use std::borrow::Cow;
use std::io::{Cursor, Write};

/// A short symbol can stand for gigabytes. One that does not fit stays as it is.
const MAX_NAME_BYTES: usize = 4 << 10;

/// Without a version, a hash, parameters or a return type.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    let symbol = symbol.split_once("@@").or(symbol.split_once("@GLIBC")).map_or(symbol, |of| of.0);
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return symbol.into();
    }
    let mut name = Name(Cursor::new([0; MAX_NAME_BYTES]));
    let is_read = match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => write!(name.0, "{rust:#}").is_ok(),
        Err(_) => cpp_demangle::Symbol::new(symbol).is_ok_and(|cpp| {
            let bare = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
            cpp.structured_demangle(&mut name, &bare).is_ok()
        }),
    };
    let written = &name.0.get_ref()[..name.0.position() as usize];
    if is_read { String::from_utf8_lossy(written).into_owned().into() } else { symbol.into() }
}

struct Name(Cursor<[u8; MAX_NAME_BYTES]>);

impl std::fmt::Write for Name {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.write_all(text.as_bytes()).map_err(|_| std::fmt::Error)
    }
}

/// The function that a compiler's copy was made from: `f` for `f.constprop.0`. A `.part` or a
/// `.cold` is only a piece of its function, and keeps its name.
pub fn original(symbol: &str) -> &str {
    let copies = [
        ".constprop.",
        ".isra.",
        ".lto_priv.",
        ".llvm.",
        ".__uniq.",
        ".specialized.",
        ".clone.",
        ".argelim",
        ".argprom",
    ];
    let is_piece = symbol.contains(".part.") || symbol.contains(".cold");
    let end = copies.iter().filter_map(|word| symbol.find(word)).min().filter(|_| !is_piece);
    &symbol[..end.unwrap_or(symbol.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_the_name_of_its_function_and_a_piece_has_not() {
        for (symbol, name) in [
            ("_ZN2db5Table3getEi.isra.0", "db::Table::get"),
            ("_ZN3app5serve17h0123456789abcdefE.llvm.12", "app::serve"),
            ("serve.constprop.0.isra.0", "serve"),
            ("serve.part.0.isra.0", "serve.part.0.isra.0"),
            ("serve.isra.0.cold", "serve.isra.0.cold"),
            ("main.(*Server).Serve", "main.(*Server).Serve"),
        ] {
            assert_eq!(demangle(original(symbol)), name);
        }
    }
}
