//! Guesses what a file is that is not a trace.

pub const SNIFF_BYTES: usize = 512;

const SIGNATURES: &[(&[u8], &str)] = &[
    (b"PERFILE2", "a perf.data file; convert it with `record --import FILE`"),
    (b"2ELIFREP", "a perf.data file, which `perf report` reads"),
    (b"\x17\x08\x44tracing", "a trace.dat file, which `trace-cmd report` reads"),
    (b"\x1f\x8b", "a gzip file; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "a zstd file; unpack it first"),
    (b"\xfd7zXZ\0", "an xz file; unpack it first"),
    (b"BZh", "a bzip2 file; unpack it first"),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\x7fELF", "an ELF program, library or core dump"),
    (b"\x89PNG", "a PNG image"),
    (b"\x89OFFTRC\r", "a trace whose line ends were converted; copy it again in binary mode"),
    (b"<?xml", "an SVG or XML document"),
    (b"<svg", "an SVG or XML document"),
];

pub fn describe(head: &[u8]) -> &'static str {
    if let Some((_, name)) = SIGNATURES.iter().find(|(start, _)| head.starts_with(start)) {
        return name;
    }
    if head.get(257..262) == Some(b"ustar") {
        return "a tar archive; unpack it first";
    }
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return "binary data of an unknown kind";
    }
    let line = head.split(|&byte| byte == b'\n').next().unwrap_or(head).trim_ascii();
    match line {
        [b'{' | b'[', ..] => "JSON",
        [.., b'0'..=b'9'] if line.contains(&b';') => "folded stacks",
        _ => "text",
    }
}
