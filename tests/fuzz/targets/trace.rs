//! The trace reader, on any bytes.
#![no_main]

use offtrace_format::{Item, Nanos, Reader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for skips in [false, true] {
        let mut reader = Reader::new(bytes);
        while let Ok(Some(item)) = reader.read() {
            if let (Item::Chunk(chunk), true) = (item, skips) {
                reader.skip_to(chunk.end + Nanos::from_millis(300)).unwrap();
            }
        }
        assert!(reader.offset() <= bytes.len() as u64);
    }
});
