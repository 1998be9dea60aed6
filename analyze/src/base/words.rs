//! Numbers and names as people read them.

use std::borrow::Cow;

use offtrace_format::{Nanos, printable};

/// Between a caller and its callee.
pub const ARROW: &str = " → ";

pub fn share(part: Nanos, whole: Nanos) -> f64 {
    if whole == Nanos::ZERO { 0.0 } else { part.0 as f64 / whole.0 as f64 }
}

/// Rounding never turns something into nothing, or nearly all into all.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        100.0 => "100%".to_owned(),
        ..0.05 => "<0.1%".to_owned(),
        99.95..100.0 => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// With commas between the thousands.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// The count, and the noun in the number that goes with it.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match noun {
        _ if count == 1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(count))
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.0} KiB", bytes as f64 / 1024.0),
        0x10_0000..0x4000_0000 => format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// So many in this time are so many in a second.
pub fn per_second(count: u64, time: Nanos) -> u64 {
    (count as f64 * 1e9 / time.0.max(1) as f64).round() as u64
}

pub fn shortened(text: &str, max_characters: usize) -> String {
    match text.char_indices().nth(max_characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// In UTC, with so many digits after the seconds.
pub fn wall_clock(unix: Nanos, digits: usize) -> String {
    let time = jiff::Timestamp::from_nanosecond(unix.0.into()).unwrap_or_default();
    format!("{time:.digits$}")
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A name as one frame of a folded line. The format has no way to escape `;`.
pub fn frame(name: &str) -> Cow<'_, str> {
    match printable(name) {
        name if name.trim().is_empty() => "[unnamed]".into(),
        name if name.contains(';') => name.replace(';', ":").into(),
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_ends_a_frame_or_a_line() {
        assert_eq!(frame("<[u8; 4]>::read\n"), r"<[u8: 4]>::read\n");
        assert_eq!(frame(" "), "[unnamed]");
    }
}
