//! Compresses a chunk's body.

use std::io::{self, Write};

use zstd::stream::write::Encoder;
use zstd::zstd_safe::{CCtx, CParameter, ResetDirective, get_error_name};

/// Columns gain little from the longer searches of higher levels, and the recorder pays for them.
const LEVEL: i32 = 1;
/// A smaller block does not earn the code tables that it needs.
const MIN_BLOCK_BYTES: usize = 1024;

pub struct Compressor(CCtx<'static>);

impl Compressor {
    pub fn new() -> io::Result<Self> {
        let mut context = CCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
        context.set_parameter(CParameter::CompressionLevel(LEVEL)).map_err(failure)?;
        Ok(Self(context))
    }

    /// One frame. A block ends with each column, so that each gets a code that suits it.
    pub fn compress(&mut self, plain: &[u8], column_ends: &[usize]) -> io::Result<Vec<u8>> {
        self.0.reset(ResetDirective::SessionOnly).map_err(failure)?;
        let mut encoder = Encoder::with_context(Vec::new(), &mut self.0);
        encoder.set_pledged_src_size(Some(plain.len() as u64))?;
        let mut start = 0;
        for &end in column_ends {
            if end - start >= MIN_BLOCK_BYTES {
                encoder.write_all(&plain[start..end])?;
                encoder.flush()?;
                start = end;
            }
        }
        encoder.write_all(&plain[start..])?;
        encoder.finish()
    }
}

fn failure(code: usize) -> io::Error {
    io::Error::other(get_error_name(code))
}
