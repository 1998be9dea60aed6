//! A second reader and writer of the envelope, written from `docs/format.md` alone.

pub const ENVELOPE_BYTES: usize = 50;

#[derive(Clone, Debug)]
pub struct RawChunk {
    /// From the magic to the end time.
    pub head: Vec<u8>,
    pub plain: Vec<u8>,
}

impl RawChunk {
    pub fn to_bytes(&self) -> Vec<u8> {
        self.with_body(&zstd::encode_all(&self.plain[..], 1).unwrap(), self.plain.len() as u32)
    }

    pub fn with_body(&self, body: &[u8], plain_bytes: u32) -> Vec<u8> {
        let mut bytes = self.head.clone();
        for number in [body.len() as u32, plain_bytes, crc32(body)] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.extend(crc32(&bytes).to_le_bytes());
        [&bytes[..], body].concat()
    }

    pub fn opens_segment(&self) -> bool {
        self.head[14..18] == [0; 4]
    }

    pub fn add_record(&mut self, tag: u16, payload: &[u8]) {
        self.plain.extend(
            [&tag.to_le_bytes()[..], &(payload.len() as u32).to_le_bytes(), payload].concat(),
        );
    }
}

pub fn split(mut trace: &[u8]) -> Vec<RawChunk> {
    let mut chunks = Vec::new();
    while !trace.is_empty() {
        let number = |at: usize| u32::from_le_bytes(trace[at..at + 4].try_into().unwrap());
        let (body, rest) = trace[ENVELOPE_BYTES..].split_at(number(34) as usize);
        let plain = zstd::decode_all(body).unwrap();
        assert_eq!(&trace[..8], b"\x89OFFTRC\n");
        assert_eq!(
            [number(38), number(42), number(46)],
            [plain.len() as u32, crc32(body), crc32(&trace[..46])]
        );
        chunks.push(RawChunk { head: trace[..34].to_vec(), plain });
        trace = rest;
    }
    chunks
}

pub fn join(chunks: &[RawChunk]) -> Vec<u8> {
    chunks.iter().flat_map(RawChunk::to_bytes).collect()
}

/// Whether the decompressed trace holds these bytes anywhere.
pub fn contains(trace: &[u8], needle: &[u8]) -> bool {
    split(trace).iter().any(|chunk| chunk.plain.windows(needle.len()).any(|bytes| bytes == needle))
}

fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    !bytes.iter().fold(u32::MAX, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
