//! The other source: a `perf.data`, which goes through the same pipeline as a live recording.

mod container;
mod decode;
mod description;
mod files;
mod survey;

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use offtrace_format::{Header, Nanos, RecordingId, State, Text};

use crate::anomaly::Oddity;
use crate::capture::Parsed;
use crate::intern::Interner;
use crate::join::Joiner;
use crate::order::{Input, Sorter};
use crate::output::{Destination, Segments, Store};
use crate::raw::{Body, GlobalTid, Raw, RawWaker, Stamp};
use crate::session::Pipeline;
use crate::unwind::Unwinder;
use crate::{Control, Error, Notice, Options, Totals, Unwind};
use container::Container;
use decode::{Decoded, Decoder};
use description::Description;
use files::Files;
use survey::{BLOCK_RECORDS, Survey};

/// What may wait to be put in order. perf's own rounds are far smaller.
const MAX_UNORDERED_BYTES: usize = 512 << 20;
/// A waiting record also takes spare room in its list, and room for sorting.
const SLOT_BYTES: usize = 3 * size_of::<Input>();
const PERF_LINE: &str =
    "perf record -e sched:sched_switch --switch-events --call-graph dwarf -o perf.data -- COMMAND";

/// Why a `perf.data` cannot be converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// It cannot be read.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// It is some other file.
    #[error("it is no perf.data; make one with: {PERF_LINE}")]
    NotPerfData,
    /// The named part breaks perf's format.
    #[error("{0} is malformed; copy the file again")]
    Malformed(&'static str),
    /// It is of a kind that is not read, for this reason.
    #[error("{0}; make another with: {PERF_LINE}")]
    Unsupported(&'static str),
    /// It has neither switch records nor `sched_switch` samples.
    #[error("it has no scheduler data; record with: {PERF_LINE}")]
    NoSchedulerData,
    /// Its samples are those of single tasks, which tell only when they left a CPU.
    #[error(
        "it tells when threads left a CPU, but not when they got one again; record with: {PERF_LINE}"
    )]
    NoSwitchIns,
}

/// Tells a failure of the input from one of the output.
enum Failure {
    Input(ImportError),
    Other(Error),
}

impl From<ImportError> for Failure {
    fn from(error: ImportError) -> Self {
        Self::Input(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub fn import(path: &Path, options: &Options, control: &Control) -> Result<Totals, Error> {
    convert(path, options, control).map_err(|failure| match failure {
        Failure::Input(source) => Error::Import { path: crate::host::path_text(path), source },
        Failure::Other(error) => error,
    })
}

fn convert(path: &Path, options: &Options, control: &Control) -> Result<Totals, Failure> {
    let mut container = Container::open(open(path).map_err(ImportError::from)?)?;
    let description = Description::of(&container.metadata);
    let mut survey = Survey::default();
    let mut decoder = Decoder::new(&container.metadata, &description);
    container.for_each_record(|record| survey.add(decoder.decode(record)))?;
    survey.finish()?;

    let found = container.file().metadata().map_err(ImportError::from)?;
    let files = Files { description: &description, written: (found.mtime(), found.mtime_nsec()) };
    let header = header(&description, &survey, options, files.written);
    let (start, start_unix) = (header.start, header.start_unix);
    let kernel = files.kernel(survey.kernel_reference.as_ref());
    control.notify(Vec::from_iter(kernel.is_empty().then_some(Notice::NoImportedKernelSymbols)));
    control.notify(Vec::from_iter(container.is_cut.then_some(Notice::ImportCut)));

    let mut joiner = Joiner::for_import(
        Interner::with_kernel(Unwinder::new(Unwind::Dwarf), kernel),
        description.is_of_this_host(),
    );
    // One that never switches is left out: nothing tells whether it slept or ran.
    for (&tid, thread) in &survey.threads {
        if thread.active.is_some_and(|active| {
            thread.forked.is_none_or(|forked| forked > active || forked < start)
        }) {
            joiner.add_known(
                thread.pid,
                tid,
                thread.parent,
                thread.comm.clone().unwrap_or_default().1,
            );
        }
    }
    let (store, staged) = Store::open(options)?;
    let segments = Segments::begin(store, header, options)
        .map_err(|error| Destination::refused(&options.output, error))?;
    staged.put_in_place()?;

    let mut replay = Replay {
        pipeline: Pipeline::new(joiner, segments, start),
        sorter: Sorter::default(),
        waiting_bytes: 0,
        survey: &survey,
        files,
        start_unix,
    };
    let mut decoder = Decoder::new(&container.metadata, &description);
    let mut count = 0_u64;
    container.for_each_record(|record| {
        match decoder.decode(record) {
            Some((stamp, decoded)) => replay.add(stamp, decoded),
            None => replay.pipeline.oddities.count(Oddity::MalformedRecord),
        }
        count += 1;
        let block = (count / BLOCK_RECORDS).saturating_sub(1) as usize;
        match survey.earliest.get(block).filter(|_| count.is_multiple_of(BLOCK_RECORDS)) {
            Some(_) if control.is_stopped() => {
                Err(ImportError::Io(io::ErrorKind::Interrupted.into()).into())
            }
            Some(&later) => replay.release((later - Nanos(1)).min(survey.last)),
            None => Ok(()),
        }
    })?;
    replay.release(survey.last)?;
    Ok(replay.pipeline.finish(survey.last)?)
}

/// It is read twice, so a pipe is copied first.
fn open(path: &Path) -> io::Result<File> {
    let mut file =
        File::open(if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path })?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy).map(|_| copy)
}

struct Replay<'a> {
    pipeline: Pipeline,
    sorter: Sorter,
    waiting_bytes: usize,
    survey: &'a Survey,
    files: Files<'a>,
    start_unix: Nanos,
}

impl Replay<'_> {
    fn add(&mut self, stamp: Stamp, decoded: Decoded) {
        let local = |global| self.survey.local(global, stamp.time);
        let translated = |global| GlobalTid(local(global).map_or(0, |(_, tid)| tid.0));
        let mut body = match decoded {
            Decoded::Mapping(file, stated) if stamp.is_visible() => {
                let build_id = stated.as_ref().or(self.files.description.build_ids.get(&file.path));
                let build_id = build_id.map_or(&[][..], Vec::as_slice);
                let catalog = &mut self.pipeline.joiner.catalog;
                let mapping = catalog
                    .resolve_imported(&file, build_id, || self.files.binary(&file, build_id));
                self.waiting_bytes += SLOT_BYTES;
                return self.sorter.extend([Input::Mapping(stamp, mapping.into())]);
            }
            // The survey has taken in what perf made up about the threads that existed already.
            Decoded::Record(Parsed::Record(Body::Fork { .. }))
                if stamp.time < self.pipeline.start =>
            {
                return;
            }
            // perf did not follow this one, as under --no-inherit.
            Decoded::Record(Parsed::Record(Body::Fork { .. }))
                if self.survey.threads.get(&stamp.tid).is_some_and(|of| of.active.is_none()) =>
            {
                return;
            }
            Decoded::Record(Parsed::Record(body)) => body,
            _ => return,
        };
        let mut implied = Vec::new();
        match &mut body {
            Body::Waking { wakee, waker, .. } => {
                *wakee = translated(*wakee);
                if let RawWaker::Reaped(global) = waker {
                    *global = translated(*global);
                }
            }
            Body::Sample(sample) => {
                if let Some(fields) = &mut sample.fields {
                    if self.survey.switch_records == 0 {
                        let has_ended = matches!(fields.state, State(b'X' | b'Z' | b'x'));
                        let preempted = fields.state == State::RUNNABLE;
                        implied.push(Raw {
                            stamp,
                            body: if has_ended {
                                Body::Exit
                            } else {
                                Body::SwitchOut { preempted }
                            },
                        });
                        let next = local(fields.next).map(|(pid, tid)| Stamp { pid, tid, ..stamp });
                        implied.extend(next.map(|stamp| Raw { stamp, body: Body::SwitchIn }));
                    }
                    (fields.prev, fields.next) = (GlobalTid(stamp.tid.0), translated(fields.next));
                }
            }
            _ => {}
        }
        for raw in [Raw { stamp, body }].into_iter().chain(implied) {
            self.waiting_bytes += SLOT_BYTES + raw.weight_bytes();
            self.sorter.extend([Input::Record(raw)]);
        }
    }

    /// Nothing that is yet to be read is as early as `horizon`.
    fn release(&mut self, horizon: Nanos) -> Result<(), Failure> {
        if self.waiting_bytes > MAX_UNORDERED_BYTES {
            return Err(ImportError::Unsupported("its records are too far out of order").into());
        } else if !self.sorter.has_any_until(horizon) {
            return Ok(());
        }
        for input in self.sorter.release(horizon) {
            self.waiting_bytes -=
                SLOT_BYTES + if let Input::Record(raw) = &input { raw.weight_bytes() } else { 0 };
            self.pipeline.process(input).map_err(Error::from)?;
        }
        let start = self.pipeline.start;
        if horizon >= start {
            self.pipeline.advance_to(horizon, |time| self.start_unix + (time - start))?;
        }
        Ok(())
    }
}

fn header(
    description: &Description,
    survey: &Survey,
    options: &Options,
    written: (i64, i64),
) -> Header {
    let start = survey.first.unwrap_or(survey.last);
    // Without a clock in the file, the recording is taken to have ended when the file did.
    let written = Nanos(written.0.max(0).unsigned_abs().saturating_mul(1_000_000_000))
        + Nanos(written.1.unsigned_abs());
    let (unix, instant) = description.clocks.unwrap_or((written, survey.last));
    // The same file gives the same id, so that two imports of it count once.
    let mut hasher = DefaultHasher::new();
    (&description.host, survey.last, survey.record_count).hash(&mut hasher);

    let words = description.command.iter().take(if options.command_lines { usize::MAX } else { 1 });
    let target = Text::new(words.map(Text::as_bytes).collect::<Vec<_>>().join(&b' '));
    let yes_or_no = |yes| Text::from(if yes { "yes" } else { "no" });
    let settings = [
        ("target", if target.as_bytes().is_empty() { "perf record".into() } else { target }),
        ("imported", "yes".into()),
        ("unwind", if survey.has_stack_copies { "dwarf" } else { "fp" }.into()),
        ("wakeups", yes_or_no(survey.has_wakeups)),
        ("waker_stacks", yes_or_no(survey.has_waker_stacks)),
        ("on_cpu", yes_or_no(survey.has_running)),
    ];
    Header {
        recording: RecordingId(
            (u128::from(start.0) << 64 | u128::from(hasher.finish())).to_be_bytes(),
        ),
        segment: 0,
        start,
        start_unix: unix + start - instant,
        host: description.host.clone(),
        arch: description.arch.clone(),
        kernel: description.release.clone(),
        cpus: description.cpus,
        writer: crate::session::WRITER.into(),
        options: settings.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        tracepoints: description.formats.clone(),
    }
}
