//! Runs the stages on a `perf.data`, as on a live recording.

mod files;

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use offtrace_format::{Header, Loss, Nanos, Pid, RecordingId, Ring, State, Text};

use super::joiner::Joiner;
use super::pipeline::{Pipeline, Stages};
use crate::base::anomaly::AnomalyKind;
use crate::base::host::proc::Identity;
use crate::base::raw::{Body, GlobalTid, Raw, RawWaker, Stamp};
use crate::inspect::Inspector;
use crate::inspect::code::JitMap;
use crate::sink::{Destination, Segments, Store};
use crate::source::import::container::Container;
use crate::source::import::coverage::Gap;
use crate::source::import::decode::{Decoded, Decoder};
use crate::source::import::description::Description;
use crate::source::import::scan::{BLOCK_RECORDS, Scan};
use crate::source::import::strays::StraySamples;
use crate::source::order::Sorter;
use crate::source::perf_record::Parsed;
use crate::stacks::intern::Interner;
use crate::stacks::unwind::Unwinder;
use crate::threads::scope::Scope;
use crate::{Control, Error, ImportError, Notice, Options, Totals, Unwind};
use files::Files;

/// What may wait to be put in order. perf's own rounds are far smaller.
const MAX_UNORDERED_BYTES: usize = 512 << 20;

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
        Failure::Input(source) => {
            Error::Import { path: crate::base::host::path_text(path), source }
        }
        Failure::Other(error) => error,
    })
}

fn convert(path: &Path, options: &Options, control: &Control) -> Result<Totals, Failure> {
    let mut container = Container::open(open(path).map_err(ImportError::from)?)?;
    let description = Description::of(&container.metadata);
    let mut scan = Scan::default();
    let mut decoder = Decoder::new(&container.metadata, &description);
    container.for_each_record(|record| scan.add(decoder.decode(record)))?;
    scan.finish(&decoder, &description)?;

    let found = container.file().metadata().map_err(ImportError::from)?;
    let files = Files { description: &description, written: (found.mtime(), found.mtime_nsec()) };
    let header = header(&description, &scan, options, files.written);
    let (start, start_unix) = (header.start, header.start_unix);
    let kernel = scan.kernel.as_ref().map(|mapping| files.kernel(mapping)).unwrap_or_default();
    control.notify(Vec::from_iter(kernel.is_empty().then_some(Notice::NoImportedKernelSymbols)));
    control.notify(Vec::from_iter(container.is_cut.then_some(Notice::ImportCut)));

    let mut scope = Scope::of_import();
    (scope.events_outlast_setuid, scope.has_mappings) = (scan.is_cpu_wide, scan.has_user_mappings);
    let mut joiner = Joiner::new(
        scope,
        Interner::with_kernel(Unwinder::new(Unwind::Dwarf), kernel),
        Box::new(LeftBehind { is_of_this_host: description.is_of_this_host() }),
    );
    // One that never switches is left out: nothing tells whether it slept or ran.
    for (&tid, thread) in &scan.threads {
        if thread.active.is_some_and(|active| {
            thread.forked.is_none_or(|forked| forked > active || forked < start)
        }) {
            let comm = thread.comm.clone().unwrap_or_default().1;
            joiner.add_existing(tid, Identity { pid: thread.pid, parent: thread.parent, comm });
        }
    }
    let (store, staged) = Store::open(options)?;
    let segments = Segments::begin(store, header, options)
        .map_err(|error| Destination::refused(&options.output, error))?;
    staged.put_in_place()?;

    let mut replay = Replay {
        pipeline: Pipeline::new(Stages::new(joiner), segments, start),
        sorter: Sorter::default(),
        unsorted: Vec::new(),
        strays: StraySamples::default(),
        waiting_bytes: 0,
        scan: &scan,
        files,
        start_unix,
    };
    for &Gap { cpu, until } in &scan.gaps {
        let loss = Body::Loss(Loss { ring: Ring::Timeline, until, count: 0 });
        replay.add(
            Stamp { time: start, cpu, ..Stamp::default() },
            Decoded::Record(Parsed::Record(loss)),
        );
    }
    let mut decoder = Decoder::new(&container.metadata, &description);
    let mut count = 0_u64;
    container.for_each_record(|record| {
        match decoder.decode(record) {
            Some((stamp, decoded)) => replay.add(stamp, decoded),
            None => replay.pipeline.joiner().output.anomalies.count(AnomalyKind::MalformedRecord),
        }
        count += 1;
        let block = (count / BLOCK_RECORDS).saturating_sub(1) as usize;
        match scan.earliest.get(block).filter(|_| count.is_multiple_of(BLOCK_RECORDS)) {
            Some(_) if control.is_stopped() => {
                Err(ImportError::Io(io::ErrorKind::Interrupted.into()).into())
            }
            Some(&later) => replay.release((later - Nanos(1)).min(scan.last)),
            None => Ok(()),
        }
    })?;
    replay.release(scan.last)?;
    Ok(replay.pipeline.finish(scan.last)?)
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

/// All that the recorded processes may have left on this host is their JIT maps.
struct LeftBehind {
    is_of_this_host: bool,
}

impl Inspector for LeftBehind {
    fn refresh_jit_map(
        &mut self,
        pid: Pid,
        _: &mut Option<Nanos>,
        map: &mut Option<Box<JitMap>>,
        _: Nanos,
    ) {
        if self.is_of_this_host {
            map.get_or_insert_default().read_left_by(pid);
        }
    }
}

struct Replay<'a> {
    pipeline: Pipeline,
    sorter: Sorter,
    /// What has been read since the last release.
    unsorted: Vec<Raw>,
    strays: StraySamples,
    waiting_bytes: usize,
    scan: &'a Scan,
    files: Files<'a>,
    start_unix: Nanos,
}

impl Replay<'_> {
    fn add(&mut self, stamp: Stamp, decoded: Decoded) {
        let local = |global| self.scan.local(global, stamp.time);
        let translated = |global| GlobalTid(local(global).map_or(0, |(_, tid)| tid.0));
        let mut body = match decoded {
            Decoded::Mapping(file, stated) if stamp.is_visible() => {
                let build_id = stated.as_ref().or(self.files.description.build_ids.get(&file.path));
                let build_id = build_id.map_or(&[][..], Vec::as_slice);
                let catalog = self.pipeline.joiner().catalog();
                let mapping = catalog
                    .resolve_imported(&file, build_id, || self.files.binary(&file, build_id));
                let raw = self.pipeline.joiner().keep_mapping(stamp, mapping);
                self.waiting_bytes += raw.weight_bytes();
                return self.unsorted.push(raw);
            }
            // The scan has taken in what perf made up about the threads that existed already.
            Decoded::Record(Parsed::Record(Body::Fork { .. }))
                if stamp.time < self.pipeline.start =>
            {
                return;
            }
            // perf did not follow this one, as under --no-inherit.
            Decoded::Record(Parsed::Record(Body::Fork { .. }))
                if self.scan.threads.get(&stamp.tid).is_some_and(|of| of.active.is_none()) =>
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
            // perf has one ring for everything.
            Body::Loss(loss) if loss.until > stamp.time => {
                implied.push(Raw { stamp, body: Body::TasksLost { until: loss.until } });
            }
            Body::Sample(sample) => {
                let thread = self.scan.threads.get(&stamp.tid);
                if thread.is_some_and(|thread| thread.lacks_switch_out_at(stamp.time)) {
                    let preempted =
                        sample.fields.as_ref().is_some_and(|of| of.state == State::RUNNABLE);
                    implied
                        .push(Raw { stamp, body: Body::SwitchOut { preempted, departure: None } });
                }
                if let Some(fields) = &mut sample.fields {
                    // An exec or a change of name may lie in a gap.
                    if !self.scan.gaps.is_empty() {
                        let name = Text::new(fields.prev_comm.as_bytes());
                        implied.push(Raw { stamp, body: Body::Comm { name, by_exec: false } });
                    }
                    if self.scan.switch_records == 0 {
                        let has_ended = matches!(fields.state, State(b'X' | b'Z' | b'x'));
                        let preempted = fields.state == State::RUNNABLE;
                        implied.push(Raw {
                            stamp,
                            body: if has_ended {
                                Body::Exit
                            } else {
                                Body::SwitchOut { preempted, departure: None }
                            },
                        });
                        let next = local(fields.next).map(|(pid, tid)| Stamp { pid, tid, ..stamp });
                        implied.extend(next.map(|stamp| Raw { stamp, body: Body::SwitchIn(None) }));
                    }
                    (fields.prev, fields.next) = (GlobalTid(stamp.tid.0), translated(fields.next));
                }
            }
            _ => {}
        }
        for raw in [Raw { stamp, body }].into_iter().chain(implied) {
            self.waiting_bytes += raw.weight_bytes();
            self.unsorted.push(raw);
        }
    }

    /// Nothing that is yet to be read is as early as `horizon`.
    fn release(&mut self, horizon: Nanos) -> Result<(), Failure> {
        self.sorter.add(std::mem::take(&mut self.unsorted));
        if self.waiting_bytes + self.sorter.held_bytes() > MAX_UNORDERED_BYTES {
            return Err(ImportError::Unsupported("its records are too far out of order").into());
        } else if !self.sorter.has_any_until(horizon) {
            return Ok(());
        }
        self.sorter.release(horizon, |raw| {
            self.waiting_bytes -= raw.weight_bytes();
            if self.strays.is_stray(&raw, self.scan) {
                Ok(())
            } else {
                self.pipeline.process(raw).map_err(Error::from)
            }
        })?;
        self.sorter.take_emptied_lists().for_each(drop);
        // Nothing can be asked of the past.
        self.pipeline.joiner().output.requests.clear();
        let start = self.pipeline.start;
        if horizon >= start {
            self.pipeline.advance_to(horizon, |time| self.start_unix + (time - start))?;
        }
        Ok(())
    }
}

fn header(
    description: &Description,
    scan: &Scan,
    options: &Options,
    written: (i64, i64),
) -> Header {
    let start = scan.first.unwrap_or(scan.last);
    // Without a clock in the file, the recording is taken to have ended when the file did.
    let written = Nanos(written.0.max(0).unsigned_abs().saturating_mul(1_000_000_000))
        + Nanos(written.1.unsigned_abs());
    let (unix, instant) = description.clocks.unwrap_or((written, scan.last));
    // The same file gives the same id, so that two imports of it count once.
    let mut hasher = DefaultHasher::new();
    (&description.host, scan.last, scan.record_count).hash(&mut hasher);

    let vector = Vec::from_iter(description.command.iter().map(Text::as_bytes));
    let target = crate::base::masking::stored(&vector, options.command_lines);
    let yes_or_no = |yes| Text::from(if yes { "yes" } else { "no" });
    let settings = [
        ("target", if target.as_bytes().is_empty() { "perf record".into() } else { target }),
        ("cmdline", options.command_lines.name().into()),
        ("imported", "yes".into()),
        ("capture", "import".into()),
        ("unwind", if scan.has_stack_copies { "dwarf" } else { "fp" }.into()),
        ("wakeups", yes_or_no(scan.has_wakeups)),
        ("waker_stacks", yes_or_no(scan.has_waker_stacks)),
        ("on_cpu", yes_or_no(scan.has_running)),
    ];
    let gap = if scan.lacks_cpus { "some_cpus" } else { "overwritten" };
    let settings = settings.into_iter().chain(scan.gaps.first().map(|_| (gap, "yes".into())));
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
        writer: crate::sink::WRITER.into(),
        options: settings
            .chain(super::header::labels(options))
            .map(|(name, value)| (name.into(), value))
            .collect(),
        tracepoints: description.formats.clone(),
    }
}
