//! Makes the inputs readable twice, for outputs that need every thread's last name from the start.

use std::fs::File;
use std::io;

use tempfile::NamedTempFile;

use crate::error::path_text;
use crate::{Error, Input, Query};

/// A query whose pipes have been copied into files, which go when it is dropped.
pub struct Repeatable {
    pub query: Query,
    _copies: Vec<NamedTempFile>,
}

impl Repeatable {
    pub fn new(query: &Query) -> Result<Self, Error> {
        let (mut query, mut copies) = (query.clone(), Vec::new());
        for input in &mut query.inputs {
            let mut pipe: Box<dyn io::Read> = match input {
                Input::Stdin => Box::new(io::stdin()),
                Input::Path(path) if path.is_file() || path.is_dir() => continue,
                Input::Path(path) => Box::new(
                    File::open(&path)
                        .map_err(|source| Error::Open { path: path_text(path), source })?,
                ),
            };
            let mut copy = NamedTempFile::with_prefix("piped-input-")?;
            io::copy(&mut pipe, &mut copy)?;
            *input = Input::Path(copy.path().to_owned());
            copies.push(copy);
        }
        Ok(Self { query, _copies: copies })
    }
}
