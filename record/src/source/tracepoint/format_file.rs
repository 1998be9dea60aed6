//! Parses the `format` file that tracefs has for each tracepoint.

use crate::base::raw::ShortComm;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its format file has no usable `{0}`")]
pub struct FormatError(pub &'static str);

/// Where a field lies in a tracepoint's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: usize,
    pub size: usize,
}

impl Field {
    fn bytes(self, payload: &[u8]) -> Option<&[u8]> {
        payload.get(self.offset..)?.get(..self.size)
    }

    /// The low 32 bits, which is all that any field of the scheduler uses.
    pub fn number(self, payload: &[u8]) -> Option<u32> {
        match *self.bytes(payload)? {
            [a] => Some(a.into()),
            [a, b] => Some(u16::from_le_bytes([a, b]).into()),
            [a, b, c, d] | [a, b, c, d, _, _, _, _] => Some(u32::from_le_bytes([a, b, c, d])),
            _ => None,
        }
    }

    pub fn comm(self, payload: &[u8]) -> Option<ShortComm> {
        self.bytes(payload)?.first_chunk().copied().map(ShortComm)
    }
}

pub struct FormatFile<'a>(pub &'a str);

impl FormatFile<'_> {
    pub fn id(&self) -> Result<u64, FormatError> {
        self.line("ID:").and_then(|id| id.parse().ok()).ok_or(FormatError("ID"))
    }

    /// The declared type says nothing reliable about the size, so only `size:` counts.
    pub fn field(&self, name: &'static str) -> Result<Field, FormatError> {
        let parse = |line: &str| {
            let mut parts = line.trim().strip_prefix("field:")?.split(';').map(str::trim);
            let declared = parts.next()?.rsplit(' ').next()?.split('[').next()?;
            let mut number = |key| parts.next()?.strip_prefix(key)?.trim().parse().ok();
            let field = Field { offset: number("offset:")?, size: number("size:")? };
            (declared == name).then_some(field)
        };
        self.0.lines().find_map(parse).ok_or(FormatError(name))
    }

    /// The `{ bit, "letter" }` pairs of the print format.
    pub fn flags(&self) -> Vec<(u32, u8)> {
        let parse = |pair: &str| {
            let (bit, name) = pair.split_once('}')?.0.split_once(',')?;
            let bit = match bit.trim().strip_prefix("0x") {
                Some(hex) => u32::from_str_radix(hex, 16),
                None => bit.trim().parse(),
            };
            Some((bit.ok()?, name.trim().strip_prefix('"')?.bytes().next()?))
        };
        self.line("print fmt:").unwrap_or_default().split('{').skip(1).filter_map(parse).collect()
    }

    fn line(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.trim().strip_prefix(key)).map(str::trim)
    }
}
