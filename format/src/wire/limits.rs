//! Caps that bound what a file can make a reader allocate.

/// The longest [`Text`](crate::Text) that a writer stores.
pub const MAX_TEXT_BYTES: usize = 16 << 10;
/// The most user frames, and the most kernel frames, in a [`Stack`](crate::Stack).
pub const MAX_STACK_FRAMES: usize = 4096;

pub const MAX_CHUNK_BYTES: usize = 8 << 20;
/// Above zstd's worst case for the largest chunk.
pub const MAX_COMPRESSED_BYTES: usize = 9 << 20;
pub const MAX_PAYLOAD_BYTES: usize = 1 << 20;
/// Also caps the records in a chunk.
pub const MAX_CHUNK_EVENTS: usize = 1 << 18;
pub const MAX_SEGMENT_DEFINITIONS: u32 = 1 << 22;
pub const MAX_SEGMENT_DEFINITION_BYTES: usize = 128 << 20;
