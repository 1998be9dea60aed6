//! Names the flight recorder's dumps, and keeps them within their bounds on the disk.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use offtrace_format::{Nanos, RecordingId};

use super::file::{Destination, cannot_create, folder_of, remove_abandoned};
use super::ledger::Slot;
use super::series::Series;
use crate::base::host::clock;
use crate::{ByteSize, Error, Options, Output};

/// What triggers may write where neither `--max-size` nor `--keep` says.
const DEFAULT_MAX_BYTES: u64 = 1 << 30;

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

/// For the numbered files, `FILE` and `FILE.old` together.
#[derive(Clone, Copy)]
enum Bound {
    None,
    Given {
        max_bytes: u64,
    },
    /// Half of the space that the dumps could take on their file system.
    HalfOfFreeSpace {
        max_bytes: u64,
    },
}

pub struct Dumps {
    output: Output,
    owner: Option<(u32, u32)>,
    series: Option<Series>,
    bound: Bound,
    has_written_base: bool,
}

impl Dumps {
    pub fn new(options: &Options) -> Self {
        let base = match &options.output {
            Output::File(base) => Some(base),
            Output::Stdout => None,
        };
        base.into_iter().for_each(|base| remove_abandoned(base));
        let bound = match (options.max_size, options.keep) {
            (Some(size), _) => Bound::Given { max_bytes: size.0 },
            _ if options.triggers.is_empty() => Bound::None,
            (None, Some(_)) => Bound::HalfOfFreeSpace { max_bytes: u64::MAX },
            (None, None) => Bound::HalfOfFreeSpace { max_bytes: DEFAULT_MAX_BYTES },
        };
        Self {
            output: options.output.clone(),
            owner: options.owner,
            series: base.map(|base| Series::new(base, options)),
            bound,
            has_written_base: false,
        }
    }

    /// When the newest numbered file was written, by whatever run.
    pub fn last_written(&self) -> Option<Nanos> {
        let series = self.series.as_ref()?;
        let newest = fs::metadata(series.ledger.path(series.numbered().next_back()?)).ok()?;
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
        let files = self.own_files();
        let kept = files.iter().filter(|(slot, _)| is_spared(*slot, occasion));
        self.max_bytes(&files).saturating_sub(kept.map(|(_, found)| found.len()).sum())
    }

    /// For a dump that needs more than its [room](Self::room_bytes).
    pub fn no_room(&self, needed: ByteSize, room: ByteSize) -> Error {
        match self.bound {
            Bound::HalfOfFreeSpace { .. } => Error::NoSpace { needed, room },
            Bound::Given { .. } | Bound::None => Error::NoRoom { needed, room },
        }
    }

    /// `parts` must fit the [room](Self::room_bytes). A failure leaves no file behind.
    pub fn write(
        &mut self,
        parts: &[&[u8]],
        recording: RecordingId,
        occasion: Occasion,
    ) -> Result<Dump, Error> {
        let size_bytes = parts.iter().map(|part| part.len() as u64).sum();
        self.make_room(size_bytes, occasion);
        let (slot, output) = match (&self.series, occasion) {
            (Some(series), Occasion::Trigger(_)) => {
                let (slot, path) = series.coming();
                (slot, Output::File(path))
            }
            _ => (Slot::Base, self.output.clone()),
        };
        let Destination { mut file, staged } = Destination::create(&output, self.owner)?;
        let refused = |error: io::Error| Destination::refused(&output, error.into());
        parts.iter().try_for_each(|part| file.write_all(part)).map_err(refused)?;

        if slot == Slot::Base {
            self.set_base_aside(recording)?;
        }
        staged.put_in_place()?;
        self.has_written_base |= slot == Slot::Base;
        if let Some(series) = &mut self.series {
            series.add(slot, recording);
            series.prune();
        }
        Ok(Dump { output, size_bytes })
    }

    /// This run's last dump gets a number. Any other file is about to become `FILE.old`.
    fn set_base_aside(&mut self, recording: RecordingId) -> Result<(), Error> {
        let Some(series) = &mut self.series else { return Ok(()) };
        let base = series.ledger.path(Slot::Base);
        if self.has_written_base && series.ledger.owns(Slot::Base) {
            let (slot, path) = series.coming();
            fs::rename(&base, path).map_err(|source| cannot_create(&base, source))?;
            series.add(slot, recording);
        } else if base.exists() {
            series.ledger.follow_rename(Slot::Base, Slot::Old);
        }
        Ok(())
    }

    /// Removes the oldest dumps, of whatever run, until `bytes` more stay under the limit.
    fn make_room(&mut self, bytes: u64, occasion: Occasion) {
        let mut files = self.own_files();
        let max_bytes = self.max_bytes(&files);
        let Some(series) = &mut self.series else { return };
        files.sort_by_key(|(slot, found)| (is_spared(*slot, occasion), found.modified().ok()));
        let mut total = bytes + files.iter().map(|(_, found)| found.len()).sum::<u64>();
        for (slot, found) in files {
            if total > max_bytes {
                series.ledger.remove(slot);
                total -= found.len();
            }
        }
    }

    fn own_files(&self) -> Vec<(Slot, fs::Metadata)> {
        let Some(Series { ledger, .. }) = &self.series else { return Vec::new() };
        let described = |slot| Some((slot, fs::symlink_metadata(ledger.path(slot)).ok()?));
        ledger.slots().filter_map(described).collect()
    }

    fn max_bytes(&self, own_files: &[(Slot, fs::Metadata)]) -> u64 {
        match self.bound {
            Bound::None => u64::MAX,
            Bound::Given { max_bytes } => max_bytes,
            Bound::HalfOfFreeSpace { max_bytes } => {
                let used: u64 = own_files.iter().map(|(_, found)| found.len()).sum();
                let half = self.free_bytes().map_or(u64::MAX, |free| free.midpoint(used));
                // When others fill the disk, the dumps stop growing, but do not give way.
                half.min(max_bytes).max(used)
            }
        }
    }

    /// What is free to a user other than root. Some file systems have no size.
    fn free_bytes(&self) -> Option<u64> {
        let Output::File(base) = &self.output else { return None };
        let space = rustix::fs::statvfs(folder_of(base)).ok().filter(|it| it.f_blocks > 0)?;
        Some(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

fn is_spared(slot: Slot, occasion: Occasion) -> bool {
    occasion == Occasion::End && slot.number().is_some()
}
