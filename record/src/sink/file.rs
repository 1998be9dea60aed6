//! Creates the output without harming what is there until the recording has really begun.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use offtrace_format::{Tid, WriteError};

use crate::base::host::{path_text, proc};
use crate::{Error, Output};

pub struct Destination {
    pub file: File,
    pub staged: Staged,
}

/// A new file under a passing name. Unless it is put in place, it is removed on drop.
#[derive(Default)]
pub struct Staged(Option<(PathBuf, PathBuf)>);

impl Destination {
    pub fn create(output: &Output, owner: Option<(u32, u32)>) -> Result<Self, Error> {
        match output {
            Output::File(path) => {
                Self::at(path, owner).map_err(|source| cannot_create(path, source))
            }
            Output::Stdout if io::stdout().is_terminal() => {
                Err(Error::Options("a trace is binary; send `-o -` into a pipe or a file"))
            }
            Output::Stdout => match io::stdout().as_fd().try_clone_to_owned() {
                Ok(descriptor) => Ok(Self { file: descriptor.into(), staged: Staged::default() }),
                Err(source) => Err(cannot_create(Path::new("standard output"), source)),
            },
        }
    }

    /// For an output that could be opened, but takes no data.
    pub fn refused(output: &Output, error: WriteError) -> Error {
        match (output, error) {
            (Output::File(path), WriteError::Io(source)) => cannot_create(path, source),
            (_, error) => error.into(),
        }
    }

    fn at(path: &Path, owner: Option<(u32, u32)>) -> io::Result<Self> {
        // A device, a FIFO or a name for a descriptor is written to, never renamed.
        let names_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
        if names_descriptor.iter().any(|prefix| path.starts_with(prefix))
            || fs::metadata(path).is_ok_and(|found| !found.is_file())
        {
            let file = OpenOptions::new().write(true).open(path)?;
            return Ok(Self { file, staged: Staged::default() });
        }
        if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        if fs::symlink_metadata(with_suffix(path, ".old")).is_ok_and(|old| old.is_dir())
            && path.exists()
        {
            return Err(io::Error::other(
                "a folder has the name that the existing file is kept under",
            ));
        }
        let passing = with_suffix(path, &format!(".{}.new", std::process::id()));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&passing)?;
        // Some file systems have no owners, and the trace is worth more than its owner.
        let _ = owner.map(|(uid, gid)| std::os::unix::fs::fchown(&file, Some(uid), Some(gid)));
        Ok(Self { file, staged: Staged(Some((passing, path.to_owned()))) })
    }
}

impl Staged {
    /// Gives the file its name. What had that name is kept as `NAME.old`.
    pub fn put_in_place(mut self) -> Result<(), Error> {
        let Some((passing, path)) = &self.0 else { return Ok(()) };
        match fs::rename(path, with_suffix(path, ".old")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::rename(passing, path),
        }
        .map_err(|source| cannot_create(path, source))?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((passing, _)) = &self.0 {
            // The error that led here is the one worth reporting.
            let _ = fs::remove_file(passing);
        }
    }
}

/// Removes what a recorder that was killed amid a dump of `base` has left under a passing name.
pub fn remove_abandoned(base: &Path) {
    let Some(name) = base.file_name().and_then(|name| name.to_str()) else { return };
    for entry in siblings(base) {
        let writer = |own: &str| {
            let numbers = own.strip_prefix(name)?.strip_prefix('.')?.strip_suffix(".new")?;
            let is_plain = numbers.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
            numbers.rsplit('.').next()?.parse::<Tid>().ok().filter(|_| is_plain)
        };
        let writer = entry.file_name().to_str().and_then(writer);
        if writer.is_some_and(|pid| !proc::exists(pid)) {
            // It is only in the way.
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The entries of the folder that `path` is in.
pub fn siblings(path: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder_of(path)).into_iter().flatten().flatten()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

pub fn cannot_create(path: &Path, source: io::Error) -> Error {
    Error::CreateOutput { path: path_text(path), source }
}
