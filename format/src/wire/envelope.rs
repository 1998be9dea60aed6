//! The fixed-size header in front of every chunk.

use crate::Nanos;

/// The first bytes of every trace.
pub const MAGIC: [u8; 8] = *b"\x89OFFTRC\n";
pub const ENVELOPE_BYTES: usize = 50;
const CHECKED_BYTES: usize = ENVELOPE_BYTES - 4;

/// The magic, the version and the closing checksum keep their places in every format version, so
/// that a newer file can be told from a damaged one.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub version: u16,
    pub segment: u32,
    /// The chunk's place in its segment, from 0.
    pub sequence: u32,
    pub start: Nanos,
    pub end: Nanos,
    pub compressed_bytes: u32,
    pub plain_bytes: u32,
    pub body_checksum: u32,
}

impl Envelope {
    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [
            &MAGIC[..],
            &self.version.to_le_bytes(),
            &self.segment.to_le_bytes(),
            &self.sequence.to_le_bytes(),
            &self.start.0.to_le_bytes(),
            &self.end.0.to_le_bytes(),
            &self.compressed_bytes.to_le_bytes(),
            &self.plain_bytes.to_le_bytes(),
            &self.body_checksum.to_le_bytes(),
        ]
        .concat();
        bytes.extend_from_slice(&crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads the envelope that `bytes` start with, if its magic and checksum hold.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let checksum = crc32fast::hash(bytes.get(..CHECKED_BYTES)?);
        let rest = &mut bytes.strip_prefix(&MAGIC)?;
        let envelope = Self {
            version: u16::from_le_bytes(take(rest)?),
            segment: u32::from_le_bytes(take(rest)?),
            sequence: u32::from_le_bytes(take(rest)?),
            start: Nanos(u64::from_le_bytes(take(rest)?)),
            end: Nanos(u64::from_le_bytes(take(rest)?)),
            compressed_bytes: u32::from_le_bytes(take(rest)?),
            plain_bytes: u32::from_le_bytes(take(rest)?),
            body_checksum: u32::from_le_bytes(take(rest)?),
        };
        (u32::from_le_bytes(take(rest)?) == checksum).then_some(envelope)
    }

    /// The version that `bytes` state, whether or not the checksum holds.
    pub fn stated_version(bytes: &[u8]) -> Option<u16> {
        take(&mut bytes.strip_prefix(&MAGIC)?).map(u16::from_le_bytes)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
