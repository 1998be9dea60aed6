//! `watch`: keeps a summary beside each dump of a folder, and counts their findings for Prometheus.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use offtrace_format::ReadError;
use serde_json::{Value, json};

use super::view::View;
use crate::base::error::{Error, path_text};
use crate::present::export::prometheus;
use crate::query::choices::Format;
use crate::query::options::{Input, Query};
use crate::source::stream::{self, SUMMARY_SUFFIX};

const UNFINISHED: &str = "its analysis did not finish; it may need more memory than it has here";

/// A folder into which a recorder writes dumps.
#[derive(Debug)]
pub struct DumpFolder {
    folder: PathBuf,
    metrics: Option<PathBuf>,
    /// What the metrics need of each summary.
    known: BTreeMap<PathBuf, Value>,
}

impl DumpFolder {
    /// `metrics` is a textfile for Prometheus' node exporter.
    pub fn new(folder: PathBuf, metrics: Option<PathBuf>) -> Self {
        Self { folder, metrics, known: BTreeMap::new() }
    }

    /// Summarizes what is new, removes the summaries of dumps that are gone, and writes the metrics.
    /// Returns one printable line for each new dump.
    pub fn update(&mut self) -> Result<Vec<String>, Error> {
        let (mut news, mut before) = (Vec::new(), std::mem::take(&mut self.known));
        for input in stream::list(&self.folder)? {
            let Input::Path(dump) = input else { continue };
            // A hidden file is still being written, and any may be pruned at any time.
            let Some(identity) = identity(&dump).filter(|_| !is_hidden(&dump)) else { continue };
            let is_current = |summary: &Value| summary["dump"] == identity;
            let known = before.remove(&dump).filter(is_current);
            let summary = match known.or_else(|| own_summary(&beside(&dump)).filter(is_current)) {
                Some(known) => known,
                None => {
                    let summary = summarize(&dump, &identity)?;
                    news.extend(headline(&dump, &summary));
                    summary
                }
            };
            self.known.insert(dump, summary);
        }
        self.remove_orphans()?;
        if let Some(path) = &self.metrics {
            let is_own =
                |text: Vec<u8>| text.is_empty() || text.starts_with(prometheus::OPENING.as_bytes());
            if path.exists() && !(path.is_file() && fs::read(path).is_ok_and(is_own)) {
                return Err(Error::Usage(format!(
                    "--metrics would overwrite {}; name another file",
                    path_text(path)
                )));
            }
            let summaries =
                Vec::from_iter(self.known.values().filter(|summary| is_of_trace(summary)));
            replace(path, prometheus::text(&summaries).as_bytes(), 0o644)?;
        }
        Ok(news)
    }

    fn remove_orphans(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let dump = path.to_str().and_then(|path| path.strip_suffix(SUMMARY_SUFFIX));
            if dump.is_some_and(|dump| !Path::new(dump).exists()) && own_summary(&path).is_some() {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn beside(dump: &Path) -> PathBuf {
    let mut name = dump.as_os_str().to_owned();
    name.push(SUMMARY_SUFFIX);
    name.into()
}

/// It changes when another dump takes the name.
fn identity(dump: &Path) -> Option<Value> {
    let (name, found) = (dump.file_name()?.to_string_lossy(), fs::metadata(dump).ok()?);
    Some(
        json!({ "name": name, "bytes": found.len(), "modified_unix_s": found.mtime(), "inode": found.ino() }),
    )
}

/// `None` for a file that someone else wrote.
fn own_summary(path: &Path) -> Option<Value> {
    let summary: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    summary["dump"]["inode"].is_u64().then_some(summary)
}

fn is_of_trace(summary: &Value) -> bool {
    summary.get("findings").or(summary.get("error")).is_some()
}

fn summarize(dump: &Path, identity: &Value) -> Result<Value, Error> {
    let path = beside(dump);
    let with_error = |error: String| json!({ "dump": identity, "error": error });
    if path.exists() && own_summary(&path).is_none() {
        return Ok(with_error(format!("{} is in the way; remove it", path_text(&path))));
    }
    // A summary tells as much as its dump, so it is as private.
    let store = |summary: Value| {
        replace(&path, format!("{summary:#}\n").as_bytes(), 0o600).map(|()| summary)
    };
    // If this process is killed for its memory, the next one does not try the same dump again.
    store(with_error(UNFINISHED.into()))?;
    let mut text = Vec::new();
    Ok(match Query::new(dump).write(&View::Summary(Format::Json), &mut text) {
        Ok(_) => {
            let mut summary: Value = serde_json::from_slice(&text).map_err(io::Error::from)?;
            summary["dump"] = identity.clone();
            store(summary)?
        }
        Err(Error::Read { source: ReadError::Foreign(_) | ReadError::Empty, .. }) => {
            fs::remove_file(&path)?;
            json!({ "dump": identity })
        }
        Err(error) => store(with_error(error.to_string()))?,
    })
}

fn headline(dump: &Path, summary: &Value) -> Option<String> {
    let text = summary["findings"][0]["text"].as_str().or(summary["error"].as_str());
    let text = offtrace_format::printable(text.unwrap_or("no finding"));
    is_of_trace(summary).then(|| format!("{}: {text}", path_text(dump)))
}

/// No reader ever sees half of it.
fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let write = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.write_all(bytes)?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(|error: io::Error| {
        io::Error::new(error.kind(), format!("{}: {error}", path_text(path)))
    })
}
