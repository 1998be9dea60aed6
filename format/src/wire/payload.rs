//! The encoding of every payload that is not a column.

use bincode::config::{self, Config};
use bincode::{Decode, Encode};

use super::limits::MAX_PAYLOAD_BYTES;
use crate::Fault;

/// bincode counts a number at its size in memory, which is up to eight times that in the file.
const DECODE_BUDGET_BYTES: usize = 8 * MAX_PAYLOAD_BYTES;

fn settings() -> impl Config {
    // Without a limit, a corrupt length would be allocated.
    config::standard().with_limit::<DECODE_BUDGET_BYTES>()
}

pub fn encode(value: &impl Encode) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes).map(|()| bytes)
}

/// Replaces what `bytes` holds.
pub fn encode_into(value: &impl Encode, bytes: &mut Vec<u8>) -> Result<(), Fault> {
    bytes.clear();
    match bincode::encode_into_std_write(value, bytes, settings()) {
        Ok(..=MAX_PAYLOAD_BYTES) => Ok(()),
        _ => Err(Fault::TooLarge("a payload")),
    }
}

/// Bytes after the known fields are left alone: a later release may append fields.
pub fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<T, Fault> {
    if bytes.len() > MAX_PAYLOAD_BYTES {
        return Err(Fault::TooLarge("a payload"));
    }
    match bincode::decode_from_slice(bytes, settings()) {
        Ok((value, _)) => Ok(value),
        Err(_) => Err(Fault::Malformed("a payload")),
    }
}
