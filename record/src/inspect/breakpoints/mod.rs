//! Looks the probes of the spans up in the targets' binaries.

mod binaries;

use std::path::Path;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::{Mark, Text};
use rustc_hash::FxHashSet;

use crate::base::host::account::Account;
use crate::base::span::{Point, Probe};
use crate::inspect::code::{ProbePoint, ProbedFile};
use crate::source::{Breakpoint, Selection};
use crate::{Error, Notice, Options};
use binaries::{Binary, TargetBinaries};

const MAX_NEAR_NAMES: usize = 5;
/// As `strsim::jaro_winkler` has it.
const LEAST_LIKENESS: f64 = 0.75;
const MAX_PLACES: usize = 64;

/// `selection` is `None` for a command, which runs as `account`.
pub fn resolve(
    options: &Options,
    selection: Option<&Selection>,
    account: Option<&Account>,
    notices: &mut Vec<Notice>,
) -> Result<Vec<Breakpoint>, Error> {
    let mut targets = None;
    let mut found = IndexMap::new();
    for (index, span) in (0..).zip(&options.spans) {
        for (probe, is_end) in [(&span.start, false), (&span.end, true)] {
            let targets =
                targets.get_or_insert_with(|| TargetBinaries::new(options, selection, account));
            for (binary, place) in places(probe, targets)? {
                if binary.is_go() && !notices.contains(&Notice::SpansInGo) {
                    notices.push(Notice::SpansInGo);
                }
                let entry = found.entry((binary.inode, place));
                let ProbedPlace { marks, .. } =
                    entry.or_insert(ProbedPlace { binary, place, probe, marks: Vec::new() });
                marks.push((matches!(probe.point, Point::Return(_)), Mark { span: index, is_end }));
            }
        }
    }
    found.into_values().map(ProbedPlace::into_breakpoint).collect()
}

struct ProbedPlace<'a> {
    binary: Rc<ProbedFile>,
    place: ProbePoint,
    /// The first that led here.
    probe: &'a Probe,
    /// Each with whether it is for a return.
    marks: Vec<(bool, Mark)>,
}

impl ProbedPlace<'_> {
    fn into_breakpoint(self) -> Result<Breakpoint, Error> {
        let Self { binary, place: ProbePoint { offset, semaphore }, probe, mut marks } = self;
        // A function is entered before it returns, and one span ends before the next begins.
        marks.sort_by_key(|&(is_return, mark)| (is_return, !mark.is_end, mark.span));
        marks.dedup();
        let marks = marks.into_iter().map(|(_, mark)| mark).collect();
        let file = binary.file.try_clone().map_err(|cause| refusal(probe, cause))?;
        Ok(Breakpoint { file, offset, semaphore, marks, probe: probe.to_string() })
    }
}

type ProbePoints = Vec<(Rc<ProbedFile>, ProbePoint)>;

fn refusal(probe: &Probe, cause: impl ToString) -> Error {
    Error::Probe { probe: probe.to_string().as_str().into(), cause: cause.to_string() }
}

fn places(probe: &Probe, targets: &TargetBinaries) -> Result<ProbePoints, Error> {
    let found = match &probe.file {
        None => in_any(probe, targets.all())?,
        Some(path) => in_named_file(probe, path, targets)?,
    };
    if found.len() > MAX_PLACES {
        let cause = format!("it stands for {} places; name a rarer one, or add @FILE", found.len());
        return Err(refusal(probe, cause));
    }
    Ok(found)
}

fn in_any(probe: &Probe, binaries: &[Binary]) -> Result<ProbePoints, Error> {
    // A program's own `read` or `malloc` is meant, and not the C library's beside it.
    for is_system in [false, true] {
        let mut found = Vec::new();
        for binary in binaries.iter().filter(|of| of.file.is_system_library() == is_system) {
            found.extend(in_binary(probe, binary)?);
        }
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err(missing(probe, binaries))
}

fn in_named_file(
    probe: &Probe,
    path: &Path,
    targets: &TargetBinaries,
) -> Result<ProbePoints, Error> {
    let running = targets.running_at(path).ok_or_else(|| {
        refusal(probe, "the target runs a file of that name that cannot be read; record as root")
    })?;
    let unloaded = targets.on_disk_at(path);
    if running.is_empty() && unloaded.is_empty() {
        let cause = "the file after @ is missing where the target runs, or is no 64-bit ELF file";
        return Err(refusal(probe, cause));
    } else if targets.is_whole_host() {
        return in_any(probe, &[running, unloaded].concat());
    } else if !running.is_empty() {
        let each = running.chunks(1).map(|binary| in_any(probe, binary));
        return Ok(each.collect::<Result<Vec<_>, _>>()?.concat());
    }
    // The target may load the file later, unless it has the probe in another file already.
    let has_it = |of: &&Binary| {
        !of.file.is_system_library() && !of.file.places(&probe.point).is_ok_and(|at| at.is_empty())
    };
    match targets.running().iter().find(has_it) {
        Some(other) => Err(refusal(
            probe,
            format_args!(
                "the target does not run that file, but {}; leave @FILE out",
                other.file.path
            ),
        )),
        None => in_any(probe, &unloaded),
    }
}

/// A successor is probed too, because the target's next process will run it.
fn in_binary(probe: &Probe, binary: &Binary) -> Result<ProbePoints, Error> {
    let mut found = Vec::new();
    for file in [&binary.file].into_iter().chain(&binary.successor) {
        let places = file.places(&probe.point);
        let places =
            places.map_err(|why| refusal(probe, format_args!("in {}, {why}", file.path)))?;
        if places.is_empty() {
            break;
        }
        found.extend(FxHashSet::from_iter(places).into_iter().map(|place| (file.clone(), place)));
    }
    Ok(found)
}

fn missing(probe: &Probe, binaries: &[Binary]) -> Error {
    let point = match &probe.point {
        Point::Return(function) => function.clone(),
        point => point.to_string(),
    };
    let near = near_names(&point, binaries).into_iter().map(|name| Text::new(name).to_string());
    let near = Vec::from_iter(near).join(", ");
    let near = if near.is_empty() { "none is near it".into() } else { format!("near it: {near}") };
    let cure = "A function must have a symbol and not be inlined; @FILE names another binary";
    match binaries {
        [] => refusal(probe, "the target runs no binary that can be read; add @FILE to name one"),
        [only] => {
            refusal(probe, format_args!("{} does not have it; {near}. {cure}", only.file.path))
        }
        _ => refusal(probe, format_args!("no binary of the target has it; {near}. {cure}")),
    }
}

/// The likest first. Any USDT probe is a hint for one that is missing.
fn near_names(wanted: &str, binaries: &[Binary]) -> Vec<String> {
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
    let own = binaries.iter().map(|of| &of.file).filter(|binary| !binary.is_system_library());
    let mut near: Vec<_> = own.flat_map(|binary| binary.point_names()).filter_map(score).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    near.into_iter().take(MAX_NEAR_NAMES).map(|(_, name)| name).collect()
}
