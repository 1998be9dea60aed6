//! Names the flight recorder's dumps, and keeps them within their bounds on the disk.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use offtrace_format::Nanos;

use super::file::{Destination, cannot_create, remove_abandoned, with_suffix};
use super::series::{Series, is_trace};
use crate::host::clock;
use crate::{Error, Options, Output};

/// What asks for a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Request,
    /// A trigger that fired at this time.
    Trigger(Nanos),
    End,
}

/// A dump that was written.
pub struct Dump {
    pub output: Output,
    pub size_bytes: u64,
}

pub struct Dumps {
    output: Output,
    owner: Option<(u32, u32)>,
    series: Option<Series>,
    /// For the numbered files, `FILE` and `FILE.old` together.
    max_bytes: Option<u64>,
    has_written_base: bool,
}

impl Dumps {
    pub fn new(options: &Options) -> Self {
        let base = match &options.output {
            Output::File(base) => Some(base),
            Output::Stdout => None,
        };
        base.into_iter().for_each(|base| remove_abandoned(base));
        Self {
            output: options.output.clone(),
            owner: options.owner,
            series: base.map(|base| Series::new(base, options.keep)),
            max_bytes: options.max_size.map(|size| size.0),
            has_written_base: false,
        }
    }

    /// When the newest numbered file was written, by whatever run.
    pub fn last_written(&self) -> Option<Nanos> {
        let newest = fs::metadata(self.series.as_ref()?.files().next_back()?).ok()?;
        // It is 0 for a file from before the boot.
        let time = clock::instant_at(&newest, MetadataExt::mtime, MetadataExt::mtime_nsec);
        Some(time.min(clock::now())).filter(|&time| time > Nanos::ZERO)
    }

    pub fn prune(&mut self) {
        self.series.as_mut().map(Series::prune);
        self.make_room(0, Occasion::Request);
    }

    /// The most that a dump may take. The one at the end displaces no numbered file, which is
    /// likelier to hold what the user is after.
    pub fn room_bytes(&self, occasion: Occasion) -> u64 {
        let kept = self.series.iter().flat_map(Series::files).filter(|_| occasion == Occasion::End);
        let kept_bytes =
            || kept.filter_map(|path| fs::metadata(path).ok()).map(|of| of.len()).sum();
        self.max_bytes.map_or(u64::MAX, |max| max.saturating_sub(kept_bytes()))
    }

    /// `parts` must fit the [room](Self::room_bytes). A failure leaves no file behind.
    pub fn write(&mut self, parts: &[&[u8]], occasion: Occasion) -> Result<Dump, Error> {
        let size_bytes = parts.iter().map(|part| part.len() as u64).sum();
        self.make_room(size_bytes, occasion);
        self.series.as_mut().map(Series::forget_missing);
        let numbered = self.series.as_ref().filter(|_| matches!(occasion, Occasion::Trigger(_)));
        let output = numbered.map_or(self.output.clone(), |of| Output::File(of.coming_path()));
        let Destination { mut file, staged } = Destination::create(&output, self.owner)?;
        let refused = |error: io::Error| Destination::refused(&output, error.into());
        parts.iter().try_for_each(|part| file.write_all(part)).map_err(refused)?;

        if let (Output::File(base), Some(series)) = (&self.output, &mut self.series) {
            if output != self.output {
                staged.put_in_place()?;
                series.next_path();
                series.prune();
                return Ok(Dump { output, size_bytes });
            } else if self.has_written_base
                && fs::symlink_metadata(base).is_ok_and(|of| of.is_file())
            {
                fs::rename(base, series.next_path())
                    .map_err(|source| cannot_create(base, source))?;
                series.prune();
            }
        }
        staged.put_in_place()?;
        self.has_written_base = true;
        Ok(Dump { output, size_bytes })
    }

    /// Removes the oldest dumps, of whatever run, until `bytes` more stay under the limit.
    fn make_room(&mut self, bytes: u64, occasion: Occasion) {
        let (Output::File(base), Some(series), Some(max_bytes)) =
            (&self.output, &self.series, self.max_bytes)
        else {
            return;
        };
        let unnumbered = [with_suffix(base, ".old"), base.clone()];
        let described = |path: &Path| {
            let found = fs::metadata(path).ok()?;
            let is_spared = occasion == Occasion::End && !unnumbered.iter().any(|of| of == path);
            Some(((is_spared, found.modified().ok()?), found.len(), PathBuf::from(path)))
        };
        let own = unnumbered.iter().map(PathBuf::as_path).filter(|path| is_trace(path));
        let mut files: Vec<_> = series.files().chain(own).filter_map(described).collect();
        files.sort_by_key(|&(rank, ..)| rank);
        let mut total = bytes + files.iter().map(|(_, size, _)| size).sum::<u64>();
        for (_, size, path) in files {
            if total > max_bytes && fs::remove_file(path).is_ok() {
                total -= size;
            }
        }
    }
}
