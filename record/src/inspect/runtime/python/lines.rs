//! Finds the line of an instruction, in each of the three forms that a code object's table has had.

/// How far from the function's first line the instruction `offset` bytes into its code is.
pub fn line_distance(version: u8, table: &[u8], offset: u64) -> Option<i64> {
    match version {
        9 => Some(by_increments(table, offset)),
        10 => by_ranges(table, offset),
        _ => by_locations(table, offset),
    }
}

/// Each pair moves on by some bytes, and then by some lines.
fn by_increments(table: &[u8], offset: u64) -> i64 {
    let mut start = 0;
    let is_before = |pair: &&[u8; 2]| {
        start += u64::from(pair[0]);
        start <= offset
    };
    table.as_chunks().0.iter().take_while(is_before).map(|pair| i64::from(pair[1] as i8)).sum()
}

/// Each pair is a range of bytes, and how far its line is from the last. -128 is no line.
fn by_ranges(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    table.as_chunks().0.iter().find_map(|&[bytes, lines]| {
        let lines = Some(lines as i8).filter(|&lines| lines != i8::MIN);
        (end, line) = (end + u64::from(bytes), line + i64::from(lines.unwrap_or(0)));
        (offset < end).then_some(lines.map(|_| line))
    })?
}

/// Only the first byte of an entry has the top bit set. It holds the entry's form and length.
fn by_locations(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    table.chunk_by(|_, next| next & 0x80 == 0).find_map(|entry| {
        let form = entry[0] >> 3 & 15;
        end += 2 * (u64::from(entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        (offset < end).then_some((form != 15).then_some(line))
    })?
}

/// Six bits in each byte, the lowest first, and the sign in the lowest of all.
fn signed_number(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0, |sum, byte| sum << 6 | i64::from(byte & 0x3f));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}
