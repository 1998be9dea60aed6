//! The files of the tables: `TABLE/date=DATE/host=HOST/RECORDING-FROM-UNTIL.parquet`.
//!
//! A dump has one file in each table, and an entry in `.exported`. They are first written to
//! `.exported/next`, the entry last. From there on, the next run finishes what a killed one began.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::entry::{DumpEntry, DumpName};
use super::overlap::{Neighbours, rank};
use super::tables;
use super::trim::Trimmer;
use crate::base::error::{Error, path_text};

const ENTRIES: &str = ".exported";
const NEXT: &str = ".exported/next";
const NEXT_ENTRY: &str = ".exported/next/entry";
const UNFINISHED: &str = ".exported/next/unfinished";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Findings,
    Spans,
    Waits,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Findings, Self::Spans, Self::Waits];

    pub fn name(self) -> &'static str {
        ["findings", "spans", "waits"][self as usize]
    }
}

pub struct Dataset {
    folder: PathBuf,
    entries: BTreeSet<DumpName>,
    /// The files that have no entry.
    unlisted: BTreeMap<DumpName, Vec<(Table, PathBuf)>>,
    /// Two runs at once would add the same rows twice.
    _lock: File,
}

impl Dataset {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let lock =
            fs::create_dir_all(folder.join(NEXT)).and_then(|()| File::create(folder.join(".lock")));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(naming(folder))?;
        let entries = BTreeSet::from_iter(
            named_files(&folder.join(ENTRIES), "")?.into_iter().map(|(name, _)| name),
        );
        let mut unlisted = BTreeMap::<_, Vec<_>>::new();
        for table in Table::ALL {
            for (name, path) in named_files(&folder.join(table.name()), ".parquet")? {
                if !entries.contains(&name) {
                    unlisted.entry(name).or_default().push((table, path));
                }
            }
        }
        let mut dataset = Self { folder: folder.to_owned(), entries, unlisted, _lock: lock };
        if folder.join(NEXT_ENTRY).exists() {
            dataset.finish(&read_entry(&folder.join(NEXT_ENTRY))?)?;
        }
        Ok(dataset)
    }

    /// The folders that hold no dumps.
    pub fn own_folders(folder: &Path) -> Vec<PathBuf> {
        let names = Table::ALL.map(Table::name).into_iter().chain([ENTRIES]);
        names.map(|name| folder.join(name)).collect()
    }

    /// `None` also if one of the dump's files has been deleted.
    pub fn exported(&self, name: &DumpName) -> Result<Option<DumpEntry>, Error> {
        let entry = self.entries.get(name).map(|name| self.entry(name)).transpose()?;
        Ok(entry.filter(|entry| self.has_files(entry)))
    }

    pub fn has_files(&self, dump: &DumpEntry) -> bool {
        Table::ALL.iter().all(|&table| self.file(table, dump).exists())
    }

    pub fn neighbours(&self, name: &DumpName) -> Result<Neighbours, Error> {
        let dumps = self.entries.iter().filter(|&other| other != name && other.touches(name));
        let fixed =
            self.unlisted.keys().filter(|it| it.touches(name) && !self.is_replaced(it, name));
        Ok(Neighbours {
            dumps: dumps.map(|other| self.entry(other)).collect::<Result<_, _>>()?,
            fixed: fixed.map(DumpName::time).collect(),
        })
    }

    /// A reader never sees half a file, and a trace that fails on the way adds none.
    pub fn add(
        &mut self,
        dump: &DumpEntry,
        mut write: impl FnMut(Table, &mut dyn Write) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for table in Table::ALL {
            self.replace(&self.folder.join(NEXT).join(table.name()), |out| write(table, out))?;
        }
        self.replace(&self.folder.join(NEXT_ENTRY), |out| Ok(out.write_all(&dump.to_bytes()?)?))?;
        self.finish(dump)
    }

    /// Each step can be taken again.
    fn finish(&mut self, dump: &DumpEntry) -> Result<(), Error> {
        let replaced = self.unlisted.keys().filter(|it| self.is_replaced(it, &dump.name));
        for name in Vec::from_iter(replaced.cloned()) {
            for (table, path) in self.unlisted.remove(&name).unwrap_or_default() {
                if path != self.file(table, dump) {
                    fs::remove_file(&path).map_err(naming(&path))?;
                }
            }
        }
        self.replace(&self.entry_path(&dump.name), |out| Ok(out.write_all(&dump.to_bytes()?)?))?;
        self.entries.insert(dump.name.clone());
        for table in Table::ALL {
            let (new, path) = (self.folder.join(NEXT).join(table.name()), self.file(table, dump));
            if new.exists() {
                let folder = fs::create_dir_all(path.parent().unwrap_or(&self.folder));
                folder.and_then(|()| fs::rename(new, &path)).map_err(naming(&path))?;
            }
        }
        for other in &self.neighbours(&dump.name)?.dumps {
            let overlaps = !other.name.time().within(dump.name.time()).is_empty();
            self.shrink(other, overlaps && rank(dump) < rank(other))?;
        }
        fs::remove_file(self.folder.join(NEXT_ENTRY)).map_err(naming(&self.folder))
    }

    /// Takes from a dump's files what its neighbours hold. A file that was pruned stays away.
    fn shrink(&self, dump: &DumpEntry, has_lost_time: bool) -> Result<(), Error> {
        let neighbours = self.neighbours(&dump.name)?;
        let times = neighbours.own_times(dump);
        for table in Table::ALL.into_iter().filter(|&it| it == Table::Findings || has_lost_time) {
            let path = self.file(table, dump);
            let old = || Trimmer::new(File::open(&path)?, dump, &times);
            let write = |out: &mut dyn Write| match table {
                Table::Findings => tables::findings(dump, &neighbours, out),
                Table::Spans => old()?.spans(out),
                Table::Waits => old()?.waits(out),
            };
            if path.exists() {
                self.replace(&path, |out| write(out).map_err(naming(&path)))?;
            }
        }
        Ok(())
    }

    /// Deleting a file of `waits` asks for its time to be exported again.
    fn is_replaced(&self, unlisted: &DumpName, by: &DumpName) -> bool {
        unlisted.touches(by)
            && unlisted.time().within(by.time()) == unlisted.time()
            && self.unlisted[unlisted].iter().all(|&(table, _)| table != Table::Waits)
    }

    fn replace(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let unfinished = self.folder.join(UNFINISHED);
        let mut out = BufWriter::new(File::create(&unfinished).map_err(naming(&self.folder))?);
        write(&mut out)?;
        out.flush().map_err(naming(&self.folder))?;
        drop(out);
        fs::rename(unfinished, path).map_err(naming(path))
    }

    fn entry(&self, name: &DumpName) -> Result<DumpEntry, Error> {
        read_entry(&self.entry_path(name))
    }

    fn entry_path(&self, name: &DumpName) -> PathBuf {
        self.folder.join(ENTRIES).join(name.stem())
    }

    fn file(&self, table: Table, dump: &DumpEntry) -> PathBuf {
        self.folder.join(table.name()).join(dump.file_name())
    }
}

fn named_files(root: &Path, ending: &str) -> Result<Vec<(DumpName, PathBuf)>, Error> {
    fs::create_dir_all(root).map_err(naming(root))?;
    let mut files = Vec::new();
    for file in walkdir::WalkDir::new(root) {
        let file = file.map_err(|error| naming(root)(error.into()))?;
        let stem = file.file_name().to_str().and_then(|name| name.strip_suffix(ending));
        files.extend(stem.and_then(DumpName::parse).map(|name| (name, file.into_path())));
    }
    Ok(files)
}

fn read_entry(path: &Path) -> Result<DumpEntry, Error> {
    DumpEntry::from_bytes(&fs::read(path).map_err(naming(path))?).ok_or_else(|| {
        let cure = "is damaged, or from a later release; delete it, and the tables keep their rows";
        io::Error::other(format!("{} {cure}", path_text(path))).into()
    })
}

fn naming(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let message = format!("{}: {error}; choose another folder with -o", path_text(path));
        io::Error::new(error.kind(), message).into()
    }
}
