//! Bytes that are needed again: in memory while they are few, and then in a temporary file.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::SpooledTempFile;

use super::error::{Error, path_text};

const MAX_BYTES_IN_MEMORY: usize = 32 << 20;

pub struct Spool(Mutex<SpooledTempFile>);

impl Default for Spool {
    fn default() -> Self {
        Self(SpooledTempFile::new(MAX_BYTES_IN_MEMORY).into())
    }
}

impl Spool {
    /// Returns where the bytes now lie.
    pub fn append(&self, bytes: &[u8]) -> Result<Range<u64>, Error> {
        let mut file = self.file();
        let start = file.seek(SeekFrom::End(0)).map_err(failure)?;
        file.write_all(bytes).map_err(failure)?;
        Ok(start..start + bytes.len() as u64)
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file();
        file.seek(SeekFrom::Start(offset))?;
        file.read(buffer)
    }

    pub fn store(&self, value: &impl bincode::Encode) -> Result<Range<u64>, Error> {
        let bytes = bincode::encode_to_vec(value, bincode::config::standard());
        self.append(&bytes.map_err(|error| failure(io::Error::other(error)))?)
    }

    pub fn load<T: bincode::Decode<()>>(&self, stored: &Range<u64>) -> Result<T, Error> {
        let (mut file, mut bytes) = (self.file(), vec![0; (stored.end - stored.start) as usize]);
        file.seek(SeekFrom::Start(stored.start)).map_err(failure)?;
        file.read_exact(&mut bytes).map_err(failure)?;
        let decoded = bincode::decode_from_slice(&bytes, bincode::config::standard());
        Ok(decoded.map_err(|error| failure(io::Error::other(error)))?.0)
    }

    fn file(&self) -> MutexGuard<'_, SpooledTempFile> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn failure(source: io::Error) -> Error {
    Error::TemporaryFolder { folder: path_text(&std::env::temp_dir()), source }
}
