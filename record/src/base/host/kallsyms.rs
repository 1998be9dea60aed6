//! Reads the lines of `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// Where these functions lie, without reading further than the last of them.
pub fn addresses_of<const N: usize>(names: [&str; N]) -> [Option<u64>; N] {
    let mut found = [None; N];
    let Ok(file) = File::open("/proc/kallsyms") else { return found };
    for line in BufReader::new(file).lines().map_while(Result::ok) {
        let Some((address, name)) = parse_line(&line) else { continue };
        if let Some(at) = names.iter().position(|&wanted| wanted == name) {
            found[at] = Some(address);
        }
        if address == 0 || found.iter().all(Option::is_some) {
            break;
        }
    }
    found.map(|address| address.filter(|&address| address != 0))
}

/// The address and name of a symbol in code.
pub fn parse_line(line: &str) -> Option<(u64, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let (address, kind, name) = (fields.next()?, fields.next()?, fields.next()?);
    let is_code = matches!(kind, "t" | "T" | "w" | "W") || name == "_etext";
    // Padding in front of a function belongs to the one before it, for a call at its very end.
    let is_marker = name.starts_with("__pfx_") || name.starts_with(['$', '.']);
    Some((u64::from_str_radix(address, 16).ok()?, name)).filter(|_| is_code && !is_marker)
}
