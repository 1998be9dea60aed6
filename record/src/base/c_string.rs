//! Names in fields of a fixed size, which end at a NUL byte or at the field's end.

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
