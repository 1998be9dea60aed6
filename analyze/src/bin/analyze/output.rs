//! Where the result goes. A file is not touched until there is something to write.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use offtrace_analyze::Error;
use offtrace_format::{MAGIC, Text};

use crate::console;

pub struct Output {
    /// `None` is standard output.
    path: Option<PathBuf>,
    writer: Option<BufWriter<Box<dyn Write>>>,
}

impl Output {
    /// Fails early where it can be seen that writing would fail, or destroy a trace.
    pub fn open(path: Option<&Path>) -> Result<Self, Error> {
        let path = path.filter(|path| path.as_os_str() != "-");
        if let Some(path) = path {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            fs::metadata(folder.unwrap_or(Path::new("."))).map_err(|error| naming(path, &error))?;
            let mut head = [0; MAGIC.len()];
            let is_read = path.is_file()
                && File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok();
            if is_read && head == MAGIC {
                return Err(Error::Usage(format!(
                    "-o would overwrite the trace {}; name another file",
                    text(path)
                )));
            }
        }
        Ok(Self { path: path.map(Path::to_owned), writer: None })
    }

    /// An empty result makes an empty file.
    pub fn finish(mut self) -> io::Result<()> {
        self.writer()?.flush()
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
        self.writer()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), Write::flush)
    }
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}; choose another file with -o", text(path)))
}

fn text(path: &Path) -> Text {
    Text::new(path.as_os_str().as_encoded_bytes())
}
