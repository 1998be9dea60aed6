//! A byte source that can look ahead, so that damage can be searched past without seeking.

use std::io::{self, Read};

use crate::wire::envelope::{ENVELOPE_BYTES, Envelope, MAGIC};

const SEARCH_STEP_BYTES: usize = 64 << 10;

pub struct Source<R> {
    inner: R,
    buffer: Vec<u8>,
    consumed: usize,
    offset: u64,
}

impl<R: Read> Source<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, buffer: Vec::new(), consumed: 0, offset: 0 }
    }

    /// The position of the next byte in the file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next `count` bytes, or fewer at the end of the file.
    pub fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        let missing = count.saturating_sub(self.buffer.len() - self.consumed);
        if missing > 0 {
            self.buffer.drain(..self.consumed);
            self.consumed = 0;
            self.inner.by_ref().take(missing as u64).read_to_end(&mut self.buffer)?;
        }
        let ahead = &self.buffer[self.consumed..];
        Ok(&ahead[..count.min(ahead.len())])
    }

    /// Passes bytes that were peeked at.
    pub fn advance(&mut self, count: usize) {
        let count = count.min(self.buffer.len() - self.consumed);
        self.consumed += count;
        self.offset += count as u64;
    }

    /// Advances to the next envelope that opens a segment, or to the end of the file.
    pub fn skip_to_segment(&mut self) -> io::Result<()> {
        loop {
            let ahead = self.peek(SEARCH_STEP_BYTES)?;
            let found = memchr::memmem::find_iter(ahead, &MAGIC).find(|&at| {
                Envelope::parse(&ahead[at..]).is_some_and(|envelope| envelope.sequence == 0)
            });
            if found.is_some() || ahead.len() < SEARCH_STEP_BYTES {
                let count = found.unwrap_or(ahead.len());
                self.advance(count);
                return Ok(());
            }
            // An envelope may straddle the edge of what was searched.
            self.advance(SEARCH_STEP_BYTES - ENVELOPE_BYTES);
        }
    }
}
