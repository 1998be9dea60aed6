//! Where the result goes. A file is not touched until there is something to write.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use offtrace_analyze::Error;
use offtrace_format::{MAGIC, Text};

use crate::console;

/// A trace is read even behind this much text.
const MAX_PREAMBLE_BYTES: u64 = 65 << 10;

pub struct Output {
    /// `None` is standard output.
    path: Option<PathBuf>,
    writer: Option<BufWriter<Box<dyn Write>>>,
    /// The status is a verdict, which is due even if nobody reads to the end.
    outlasts_reader: bool,
}

impl Output {
    /// Fails early where it can be seen that writing would fail, or destroy a trace.
    pub fn open(path: Option<&Path>, outlasts_reader: bool) -> Result<Self, Error> {
        let path = path.filter(|path| path.as_os_str() != "-");
        if let Some(path) = path {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            fs::metadata(folder.unwrap_or(Path::new("."))).map_err(|error| naming(path, &error))?;
            if path.is_file() && is_trace(path) {
                return Err(Error::Usage(format!(
                    "-o would overwrite the trace {}; name another file",
                    text(path)
                )));
            }
        }
        Ok(Self { path: path.map(Path::to_owned), writer: None, outlasts_reader })
    }

    pub fn is_terminal(&self) -> bool {
        // Opening a pipe would wait for its reader, and then end its input.
        let is_device =
            |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_char_device());
        match &self.path {
            Some(path) => is_device(path) && File::open(path).is_ok_and(|file| file.is_terminal()),
            None => io::stdout().is_terminal(),
        }
    }

    /// An empty result makes an empty file.
    pub fn finish(mut self) -> io::Result<()> {
        self.writer()?;
        self.flush()
    }

    /// After a closed pipe, the rest goes nowhere.
    fn survive(&mut self, error: io::Error) -> io::Result<()> {
        if !self.outlasts_reader || error.kind() != io::ErrorKind::BrokenPipe {
            return Err(error);
        }
        self.writer = Some(BufWriter::new(Box::new(io::sink())));
        Ok(())
    }

    fn writer(&mut self) -> io::Result<&mut impl Write> {
        let writer = match (self.writer.take(), &self.path) {
            (Some(writer), _) => writer,
            (None, Some(path)) => {
                let file = File::create(path).map_err(|error| naming(path, &error))?;
                BufWriter::new(Box::new(file) as Box<dyn Write>)
            }
            (None, None) => {
                console::end_progress();
                BufWriter::with_capacity(64 << 10, Box::new(io::stdout().lock()) as Box<dyn Write>)
            }
        };
        Ok(self.writer.insert(writer))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer()?.write(bytes).or_else(|error| self.survive(error).map(|()| bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), Write::flush).or_else(|error| self.survive(error))
    }
}

fn is_trace(path: &Path) -> bool {
    let has_magic = |stream: &mut dyn Read| {
        let mut head = Vec::new();
        // What was read before a failure is looked at all the same.
        let _ = stream.take(MAX_PREAMBLE_BYTES).read_to_end(&mut head);
        head.windows(MAGIC.len()).any(|bytes| bytes == MAGIC)
    };
    File::open(path).is_ok_and(|mut file| has_magic(&mut file))
        || File::open(path).is_ok_and(|file| has_magic(&mut GzDecoder::new(file)))
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}; choose another file with -o", text(path)))
}

fn text(path: &Path) -> Text {
    Text::new(path.as_os_str().as_encoded_bytes())
}
