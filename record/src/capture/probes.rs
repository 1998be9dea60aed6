//! Looks the probes of the spans up in the targets' binaries.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::{Mark, Text};
use rustc_hash::FxHashSet;

use super::targets::Selection;
use crate::code::{Place, ProbedFile};
use crate::host::account::Account;
use crate::host::timed_reader::{Lock, TimedReader};
use crate::host::{clock, path_text, proc};
use crate::raw::Stamp;
use crate::span::{Point, Probe};
use crate::{Error, Notice, Options};

const MAX_NEAR_NAMES: usize = 5;
/// As `strsim::jaro_winkler` has it.
const LEAST_LIKENESS: f64 = 0.75;
const MAX_PLACES: usize = 64;

/// A place to probe, and what a thread marks by passing it.
pub struct Breakpoint {
    pub binary: Rc<ProbedFile>,
    pub place: Place,
    /// In the order in which they are written.
    pub marks: Box<[Mark]>,
    /// For messages: one of the probes that lead here.
    pub probe: String,
}

/// `selection` is `None` for a command, which runs as `account`.
pub fn resolve(
    options: &Options,
    selection: Option<&Selection>,
    account: Option<&Account>,
    notices: &mut Vec<Notice>,
) -> Result<Vec<Breakpoint>, Error> {
    let mut targets = None;
    let mut found = IndexMap::<_, (_, Vec<(bool, Mark)>, _)>::new();
    for (index, span) in (0..).zip(&options.spans) {
        for (probe, is_end) in [(&span.start, false), (&span.end, true)] {
            let binaries = match &probe.file {
                Some(path) => &vec![open(path).ok_or_else(|| refusal(probe, NO_BINARY))?],
                None => &*targets.get_or_insert_with(|| match selection {
                    Some(selection) => of_processes(selection),
                    None => of_command(options, account),
                }),
            };
            for (binary, place) in places(probe, binaries)? {
                if binary.is_go() && !notices.contains(&Notice::SpansInGo) {
                    notices.push(Notice::SpansInGo);
                }
                let entry = found.entry((binary.identity(), place));
                let (_, marks, _) = entry.or_insert((binary.clone(), Vec::new(), probe));
                marks.push((matches!(probe.point, Point::Return(_)), Mark { span: index, is_end }));
            }
        }
    }
    let breakpoint =
        |((_, place), (binary, mut marks, probe)): (_, (_, Vec<(bool, Mark)>, &Probe))| {
            // A function is entered before it returns, and one span ends before the next begins.
            marks.sort_by_key(|&(is_return, mark)| (is_return, !mark.is_end, mark.span));
            marks.dedup();
            let marks = marks.into_iter().map(|(_, mark)| mark).collect();
            Breakpoint { binary, place, marks, probe: probe.to_string() }
        };
    Ok(found.into_iter().map(breakpoint).collect())
}

const NO_BINARY: &str = "the file after @ is missing, or is no 64-bit ELF file";

fn refusal(probe: &Probe, cause: impl ToString) -> Error {
    Error::Probe { probe: probe.to_string().as_str().into(), cause: cause.to_string() }
}

fn places<'a>(
    probe: &Probe,
    binaries: &'a [Rc<ProbedFile>],
) -> Result<Vec<(&'a Rc<ProbedFile>, Place)>, Error> {
    let mut found = Vec::new();
    // A program's own `read` or `malloc` is meant, and not the C library's beside it.
    for is_system in [false, true] {
        for binary in binaries.iter().filter(|of| of.is_system_library() == is_system) {
            let places = binary.places(&probe.point).map_err(|hazard| {
                let cure = "mark the span with another function, or with a USDT probe";
                refusal(probe, format_args!("in {}, {hazard}; {cure}", binary.path))
            })?;
            let places: FxHashSet<Place> = places.into_iter().collect();
            found.extend(places.into_iter().map(|place| (binary, place)));
        }
        if found.len() > MAX_PLACES {
            let cause =
                format!("it stands for {} places; name a rarer one, or add @FILE", found.len());
            return Err(refusal(probe, cause));
        } else if !found.is_empty() {
            return Ok(found);
        }
    }
    let point = match &probe.point {
        Point::Return(function) => function.clone(),
        point => point.to_string(),
    };
    let near = near_names(&point, binaries).into_iter().map(|name| Text::new(name).to_string());
    let near = Vec::from_iter(near).join(", ");
    let near = if near.is_empty() { "none is near it".into() } else { format!("near it: {near}") };
    let cure = "A function must have a symbol and not be inlined; @FILE names another binary";
    Err(match binaries {
        [] => refusal(probe, "the target runs no binary that can be read; add @FILE to name one"),
        [only] => refusal(probe, format_args!("{} does not have it; {near}. {cure}", only.path)),
        _ => refusal(probe, format_args!("no binary of the target has it; {near}. {cure}")),
    })
}

/// The likest first. Any USDT probe is a hint for one that is missing.
fn near_names(wanted: &str, binaries: &[Rc<ProbedFile>]) -> Vec<String> {
    let last_word = |name: &str| name.rsplit([':', '.']).next().unwrap_or(name).to_lowercase();
    let (is_usdt, whole, word) =
        (wanted.starts_with("usdt:"), wanted.to_lowercase(), last_word(wanted));
    let score = |name: String| {
        let of_word = strsim::jaro_winkler(&word, &last_word(&name));
        let of_whole = strsim::jaro_winkler(&whole, &name.to_lowercase());
        let is_kin = is_usdt && name.starts_with("usdt:");
        let is_near = is_kin || of_word.max(if is_usdt { 0.0 } else { of_whole }) >= LEAST_LIKENESS;
        is_near.then_some((of_word + of_whole, name))
    };
    let own = binaries.iter().filter(|binary| !binary.is_system_library());
    let mut near: Vec<_> = own.flat_map(|binary| binary.point_names()).filter_map(score).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    near.into_iter().take(MAX_NEAR_NAMES).map(|(_, name)| name).collect()
}

fn open(path: &Path) -> Option<Rc<ProbedFile>> {
    let path = path.canonicalize().ok().filter(|path| path.is_file())?;
    ProbedFile::new(File::open(&path).ok()?, path_text(&path), "/".into()).map(Rc::new)
}

fn of_processes(selection: &Selection) -> Vec<Rc<ProbedFile>> {
    let (mut binaries, mut reader) = (IndexMap::new(), TimedReader::default());
    let mut tasks = selection.watched_tasks();
    tasks.reverse();
    tasks.dedup_by_key(|task| task.pid);
    for task in tasks {
        let files = reader.run(Lock::Mmap(task.pid), move || proc::executable_mappings(task.tid));
        let by = Stamp { time: clock::now(), pid: task.pid, tid: task.tid, ..Stamp::default() };
        for file in files.unwrap_or_default().into_iter().filter(|file| file.inode != 0) {
            let known = binaries.entry((file.inode, file.path.clone())).or_insert(None);
            if known.is_none() {
                *known = ProbedFile::mapped(&file, &by).map(Rc::new);
            }
        }
    }
    binaries.into_values().flatten().collect()
}

/// The program, and the libraries that it is linked to.
fn of_command(options: &Options, account: Option<&Account>) -> Vec<Rc<ProbedFile>> {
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
