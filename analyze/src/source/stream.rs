//! Opens an input as the bytes of a trace, without gzip and without text in front.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use offtrace_format::{MAGIC, Text};

use crate::base::error::{Error, path_text};
use crate::query::options::Input;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Enough for a login banner.
const MAX_PREAMBLE_BYTES: usize = 64 << 10;

pub struct Stream {
    pub name: Text,
    pub bytes: Box<dyn Read>,
    /// The text that was skipped, as `ssh` and login scripts print it.
    pub preamble_bytes: u64,
    /// The file that holds these very bytes after its preamble, and can be read at any place.
    pub plain_file: Option<PathBuf>,
}

impl Stream {
    pub fn open(input: &Input) -> Result<Self, Error> {
        let path = match input {
            Input::Path(path) => Some(path.as_path()),
            Input::Stdin => None,
        };
        let name = path.map_or("standard input".into(), path_text);
        Self::of(path, name.clone()).map_err(|source| Error::Open { path: name, source })
    }

    fn of(path: Option<&Path>, name: Text) -> io::Result<Self> {
        let raw: Box<dyn Read> = match path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let (mut bytes, mut preamble_bytes, is_gzipped) = skip_preamble(raw)?;
        if is_gzipped {
            let inner = skip_preamble(Box::new(UpToCut(Some(MultiGzDecoder::new(bytes)))))?;
            (bytes, preamble_bytes) = (inner.0, preamble_bytes + inner.1);
        }
        let plain_file = path.filter(|path| path.is_file() && !is_gzipped).map(Path::to_owned);
        Ok(Self { name, bytes, preamble_bytes, plain_file })
    }
}

/// After a dump's name, that of the summary beside it.
pub const SUMMARY_SUFFIX: &str = ".summary.json";

/// The files of a folder, by name.
pub fn list(folder: &Path) -> Result<Vec<Input>, Error> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|source| Error::Open { path: path_text(folder), source })?;
    let mut paths: Vec<PathBuf> = entries.iter().map(fs::DirEntry::path).collect();
    // What `record` set aside, its list of a series, summaries and metrics are no part of the set.
    let is_aside = |path: &Path| {
        path.extension().is_some_and(|end| ["old", "series", "prom"].iter().any(|own| end == *own))
            || path.as_os_str().as_encoded_bytes().ends_with(SUMMARY_SUFFIX.as_bytes())
    };
    paths.retain(|path| path.is_file() && !is_aside(path));
    paths.sort();
    Ok(paths.into_iter().map(Input::Path).collect())
}

/// Returns the rest, the bytes skipped, and whether the rest is gzipped. Text that no trace follows
/// stays, so that the reader can say what it is.
fn skip_preamble(mut stream: Box<dyn Read>) -> io::Result<(Box<dyn Read>, u64, bool)> {
    // The magic's last byte is a line end, which the reader names if it was converted.
    let magic = &MAGIC[..MAGIC.len() - 1];
    let is_text = |byte: &u8| !byte.is_ascii_control() || b"\x07\t\n\r\x1b".contains(byte);
    let mut head = Vec::new();
    let start = loop {
        let is_over = stream.by_ref().take(32).read_to_end(&mut head)? == 0;
        let mut fresh = head.len().saturating_sub(40)..head.len();
        let opens = |rest: &[u8]| rest.starts_with(magic) || rest.starts_with(&GZIP_MAGIC);
        match fresh.find(|&at| opens(&head[at..]) || !is_text(&head[at])) {
            Some(at) if opens(&head[at..]) => break at,
            Some(at) if at + 1 < head.len() => break 0,
            _ if is_over || head.len() > MAX_PREAMBLE_BYTES => break 0,
            _ => {}
        }
    };
    let head = head.split_off(start);
    let is_gzipped = head.starts_with(&GZIP_MAGIC);
    Ok((Box::new(Cursor::new(head).chain(stream)), start as u64, is_gzipped))
}

/// A gzip file that was cut or damaged holds a trace that was cut, which is readable.
struct UpToCut<R>(Option<R>);

impl<R: Read> Read for UpToCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |stream| stream.read(buffer)) {
            // Not the system's error, and so the decoder's.
            Err(error) if error.raw_os_error().is_none() => {
                self.0 = None;
                Ok(0)
            }
            result => result,
        }
    }
}
