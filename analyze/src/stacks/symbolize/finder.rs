//! Looks for the best file that has a module's build id.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use offtrace_format::Module;
use rustc_hash::FxHashMap;
use walkdir::WalkDir;

use super::debug_file::{Candidate, DamagedFile, DebugFile};
use super::debuginfod::Debuginfod;
use crate::base::error::{Error, path_text};
use crate::base::progress::Progress;
use crate::base::words::hex;
use crate::query::options::SymbolOptions;

const SYSTEM_DEBUG_FOLDER: &str = "usr/lib/debug";

pub struct Finder {
    root: PathBuf,
    debug_dirs: Vec<PathBuf>,
    index: OnceCell<Index>,
    servers: Option<Debuginfod>,
    /// Those that may have been what a module lacks.
    damaged: RefCell<BTreeSet<PathBuf>>,
}

/// Every ELF file under `--debug-dir`.
#[derive(Default)]
struct Index {
    by_build_id: FxHashMap<Vec<u8>, Vec<Candidate>>,
    damaged: Vec<DamagedFile>,
}

impl Finder {
    pub fn new(options: &SymbolOptions, progress: &Progress) -> Result<Self, Error> {
        let mut folders = options.debug_dirs.iter().chain(&options.sysroot);
        if let Some(missing) = folders.find(|folder| !folder.is_dir()) {
            return Err(Error::NoFolder(path_text(missing)));
        }
        Ok(Self {
            root: options.sysroot.clone().unwrap_or_else(|| "/".into()),
            debug_dirs: options.debug_dirs.clone(),
            index: OnceCell::new(),
            damaged: RefCell::default(),
            servers: Debuginfod::from_environment(progress).filter(|_| !options.no_debuginfod),
        })
    }

    /// `failed` are the files that were found, and whose DWARF could not be loaded.
    pub fn problems<'a>(&self, failed: impl Iterator<Item = &'a Path>) -> Vec<String> {
        let mut problems = self.servers.as_ref().map(Debuginfod::problems).unwrap_or_default();
        let mut damaged = self.damaged.borrow().clone();
        damaged.extend(failed.map(Path::to_owned));
        problems.extend(damaged.first().map(|first| {
            let others = match damaged.len() - 1 {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            format!(
                "the debug file {}{others} is cut short or damaged, so names, inlined functions \
                 and lines may be missing; copy or install it again",
                path_text(first)
            )
        }));
        problems
    }

    pub fn find(&self, module: &Module) -> Option<DebugFile> {
        let file = self.best(&module.build_id, &self.under_root(&module.path.to_utf8()))?;
        let supplement = file.supplement.as_ref().and_then(|(path, build_id)| {
            let path = match path.starts_with('/') {
                true => self.under_root(path),
                false => file.path.canonicalize().ok()?.parent()?.join(path),
            };
            Some(self.best(build_id, &path)?.path)
        });
        Some(DebugFile::new(file, supplement))
    }

    /// One with DWARF, or else the largest symbol table: it is likely the unstripped one.
    fn best(&self, build_id: &[u8], own_path: &Path) -> Option<Candidate> {
        if build_id.len() < 2 {
            return None;
        }
        let hex = hex(build_id);
        let inspect =
            |path: &Path| Candidate::inspect(path).filter(|file| file.build_id == build_id);
        let system = self.root.join(SYSTEM_DEBUG_FOLDER);

        let mut found = self.index().by_build_id.get(build_id).cloned().unwrap_or_default();
        let by_id = system.join(format!(".build-id/{}/{}.debug", &hex[..2], &hex[2..]));
        let usual = [by_id, own_path.to_owned()];
        found.extend(usual.iter().filter_map(|path| inspect(path)));
        let linked: Vec<PathBuf> = found.iter().flat_map(|file| self.linked_paths(file)).collect();
        found.extend(linked.iter().filter_map(|path| inspect(path)));
        if !found.iter().any(|file| file.has_dwarf)
            && let Some(servers) = &self.servers
        {
            let name = path_text(Path::new(own_path.file_name().unwrap_or_default()));
            found.extend(servers.fetch(&hex, &name, inspect));
        }
        if !found.iter().any(|file| file.has_dwarf) {
            self.note_damaged(build_id, usual.iter().chain(&linked));
        }

        let code = found.iter().map(|file| file.code.clone()).find(|code| !code.is_empty());
        let best =
            found.into_iter().rev().max_by_key(|file| (file.has_dwarf, file.symbol_bytes))?;
        Some(Candidate { code: code.unwrap_or_default(), ..best })
    }

    fn note_damaged<'a>(&self, build_id: &[u8], tried: impl Iterator<Item = &'a PathBuf>) {
        let tried: Vec<DamagedFile> = tried.filter_map(|path| DamagedFile::inspect(path)).collect();
        let files = tried.iter().chain(&self.index().damaged);
        let suspects = files.filter(|file| file.build_id.as_ref().is_none_or(|id| id == build_id));
        self.damaged.borrow_mut().extend(suspects.map(|file| file.path.clone()));
    }

    /// Where gdb looks for the file that `.gnu_debuglink` names.
    fn linked_paths(&self, file: &Candidate) -> Vec<PathBuf> {
        let (Some(name), Some(folder)) = (&file.link, file.path.parent()) else {
            return Vec::new();
        };
        let mirrored = folder.strip_prefix(&self.root).ok();
        let mirrored = mirrored.map(|folder| self.root.join(SYSTEM_DEBUG_FOLDER).join(folder));
        let folders = [folder.to_owned(), folder.join(".debug")].into_iter().chain(mirrored);
        folders.map(|folder| folder.join(name)).collect()
    }

    fn under_root(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            let walk = |folder| WalkDir::new(folder).follow_links(true).sort_by_file_name();
            for entry in self.debug_dirs.iter().flat_map(walk).flatten() {
                match Candidate::inspect(entry.path()) {
                    Some(file) => {
                        index.by_build_id.entry(file.build_id.clone()).or_default().push(file)
                    }
                    None => index.damaged.extend(DamagedFile::inspect(entry.path())),
                }
            }
            index
        })
    }
}
