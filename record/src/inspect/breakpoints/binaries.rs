//! Opens the files that the targets run, which need not be those that the host has at their paths.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use crate::Options;
use crate::base::host::account::Account;
use crate::base::host::timed_reader::{Lock, TimedReader};
use crate::base::host::{clock, path_text, proc};
use crate::base::raw::{MappedFile, Stamp};
use crate::inspect::code::{ProbedFile, follow_in_root, reopen};
use crate::source::targets::Selection;

#[derive(Clone)]
pub struct Binary {
    pub file: Rc<ProbedFile>,
    /// What has taken its place on the disk, as by an upgrade.
    pub successor: Option<Rc<ProbedFile>>,
}

/// Targets that see the same files at the same paths.
struct FileView {
    /// As `/proc/TID/root`.
    root: String,
    /// One mapping of each file, and the thread that has it.
    mappings: Vec<(MappedFile, Stamp)>,
}

pub struct TargetBinaries<'a> {
    options: &'a Options,
    /// `None` for a command.
    selection: Option<&'a Selection>,
    account: Option<&'a Account>,
    views: Vec<FileView>,
    all: OnceCell<Vec<Binary>>,
}

impl<'a> TargetBinaries<'a> {
    pub fn new(
        options: &'a Options,
        selection: Option<&'a Selection>,
        account: Option<&'a Account>,
    ) -> Self {
        let views = selection.map(file_views).unwrap_or_default();
        Self { options, selection, account, views, all: OnceCell::new() }
    }

    pub fn is_whole_host(&self) -> bool {
        matches!(self.selection, Some(Selection::All))
    }

    /// What the targets run, or the command will.
    pub fn all(&self) -> &[Binary] {
        self.all.get_or_init(|| match self.selection {
            None => of_command(self.options, self.account),
            Some(_) => distinct(self.views.iter().flat_map(|view| {
                view.mappings.iter().filter_map(|(mapped, by)| view.open_mapped(mapped, by))
            })),
        })
    }

    pub fn running(&self) -> &[Binary] {
        if self.selection.is_some() { self.all() } else { &[] }
    }

    /// The mapped files that have or had this path for their process, or have it for the recorder.
    /// `None` if one cannot be read.
    pub fn running_at(&self, path: &Path) -> Option<Vec<Binary>> {
        let (on_host, mut found) = (open(path), Vec::new());
        let host_number = fs::metadata(path).map(|file| file.ino()).ok();
        for view in &self.views {
            let names = view.names_of(path);
            for (mapped, by) in &view.mappings {
                if names.iter().any(|name| name == former_path(mapped)) {
                    match view.open_mapped(mapped, by) {
                        None if proc::exists(by.tid) && !self.is_whole_host() => return None,
                        binary => found.extend(binary),
                    }
                } else if Some(mapped.inode) == host_number {
                    let inode = on_host.as_ref().map(|of| of.file.inode);
                    found.extend(
                        view.open_mapped(mapped, by).filter(|of| Some(of.file.inode) == inode),
                    );
                }
            }
        }
        Some(distinct(found.into_iter()))
    }

    /// What the targets would get if they loaded this path now.
    pub fn on_disk_at(&self, path: &Path) -> Vec<Binary> {
        if self.views.is_empty() || self.is_whole_host() {
            return Vec::from_iter(open(path));
        }
        let own = self.views.iter().filter_map(|view| view.open(&std::path::absolute(path).ok()?));
        let own = distinct(own.map(|file| Binary { file, successor: None }));
        // A path such as /proc/PID/root/app, or the source of a volume, leads there from outside.
        if own.is_empty() { Vec::from_iter(open(path)) } else { own }
    }
}

impl FileView {
    fn open_mapped(&self, mapped: &MappedFile, by: &Stamp) -> Option<Binary> {
        let file = Rc::new(ProbedFile::mapped(mapped, by)?);
        let is_deleted = former_path(mapped).as_os_str().as_bytes() != mapped.path.as_bytes();
        let successor = is_deleted.then(|| self.open(former_path(mapped))).flatten();
        Some(Binary { file, successor })
    }

    fn open(&self, path: &Path) -> Option<Rc<ProbedFile>> {
        let file = reopen(&follow_in_root(&self.root, path.strip_prefix("/").ok()?)?)?;
        ProbedFile::new(file, path_text(path), self.root.clone()).map(Rc::new)
    }

    /// The path as it is, and as `/proc/PID/maps` would show it, with its links resolved.
    fn names_of(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(path) = std::path::absolute(path) else { return Vec::new() };
        let resolve = |path: &Path| {
            let handle = follow_in_root(&self.root, path.strip_prefix("/").ok()?)?;
            fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
        };
        // The file itself may have been deleted.
        let resolved =
            resolve(&path).or_else(|| Some(resolve(path.parent()?)?.join(path.file_name()?)));
        resolved.into_iter().chain([path]).collect()
    }
}

fn former_path(mapped: &MappedFile) -> &Path {
    let path = mapped.path.as_bytes();
    Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
}

fn distinct(binaries: impl Iterator<Item = Binary>) -> Vec<Binary> {
    let mut seen = FxHashSet::default();
    binaries.filter(|binary| seen.insert(binary.file.inode)).collect()
}

fn file_views(selection: &Selection) -> Vec<FileView> {
    let (mut views, mut reader) = (IndexMap::new(), TimedReader::default());
    let mut seen = FxHashSet::default();
    let mut tasks = selection.watched_tasks();
    tasks.reverse();
    tasks.dedup_by_key(|task| task.pid);
    for task in tasks {
        let files = reader.run(Lock::Mmap(task.pid), move || proc::executable_mappings(task.tid));
        let by = Stamp { time: clock::now(), pid: task.pid, tid: task.tid, ..Stamp::default() };
        let identify = |link| {
            fs::metadata(format!("/proc/{}/{link}", task.tid)).map(|of| (of.dev(), of.ino())).ok()
        };
        let key = ["ns/mnt", "root"].map(identify);
        for file in files.unwrap_or_default().into_iter().filter(|file| file.inode != 0) {
            if seen.insert((key, file.inode, file.path.clone())) {
                let new =
                    || FileView { root: format!("/proc/{}/root", task.tid), mappings: Vec::new() };
                views.entry(key).or_insert_with(new).mappings.push((file, by));
            }
        }
    }
    views.into_values().collect()
}

/// The file that the recorder itself has at this path.
fn open(path: &Path) -> Option<Binary> {
    let file = fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let name = path_text(&path.canonicalize().unwrap_or_else(|_| path.into()));
    Some(Binary { file: ProbedFile::new(file, name, "/".into())?.into(), successor: None })
}

/// The program, and the libraries that it is linked to.
fn of_command(options: &Options, account: Option<&Account>) -> Vec<Binary> {
    let Some(program) = options.command.first().and_then(|name| on_path(name)) else {
        return Vec::new();
    };
    // Only the loader knows where it will find them. It reads the program, so it runs as its user.
    let mut ldd = Command::new("ldd");
    if let Some(account) = account {
        ldd.uid(account.uid).gid(account.gid);
    }
    let list = ldd.arg(&program).output().map(|output| output.stdout).unwrap_or_default();
    let library = |line: &[u8]| {
        let path = line.get(line.iter().position(|&byte| byte == b'/')?..)?;
        open(Path::new(OsStr::from_bytes(&path[..memchr::memmem::rfind(path, b" (0x")?])))
    };
    open(&program)
        .into_iter()
        .chain(list.split(|&byte| byte == b'\n').filter_map(library))
        .collect()
}

fn on_path(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Path::new(name).canonicalize().ok();
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    })
}
