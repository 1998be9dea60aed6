//! Sets one of the two captures up, and keeps it on its targets.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use offtrace_format::{Cpu, Mark, Text, Tid};
use rustc_hash::FxHashMap;

use super::deep_waits::DeepWaits;
use super::drain::{Drain, Inputs};
use super::ebpf::{EventRings, NotedSockets, Programs};
use super::perf::{
    Attacher, EventFactory, LongWaits, PerfRings, RingKind, RingSizes, Rings, Switches,
    Tracepoints, counters,
};
use super::probes::Breakpoint;
use super::rate_limit::HostShare;
use super::runtime_waits::RuntimeWaits;
use super::targets::Selection;
use super::window::Window;
use crate::backlog::Backlog;
use crate::host::cgroup::Cgroup;
use crate::host::{clock, cpus, proc};
use crate::probe::Prober;
use crate::raw::{Batch, BreakpointEvent, CounterGroups, SiteRequest};
use crate::runtimes::Runtimes;
use crate::verdicts::Verdicts;
use crate::{ByteSize, Capture, Control, Error, Notice, Options};

/// How the capture is joined to the rest of the recorder.
pub struct Outlets {
    pub batches: Sender<Batch>,
    pub backlog: Backlog,
    pub verdicts: Verdicts,
    pub runtimes: Runtimes,
    pub control: Control,
}

/// What the capture came to.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// `Ebpf` or `Perf`.
    pub capture: Capture,
    pub cpus: Vec<Cpu>,
    pub stack_ring_size: ByteSize,
    pub has_wakeups: bool,
    pub has_tracepoint: bool,
    /// Switches of threads that are not targets are seen too.
    pub sees_all_switches: bool,
    /// So are their forks, exits and mappings.
    pub sees_all_tasks: bool,
    pub counters: CounterGroups,
    /// The `format` file of each tracepoint that is decoded.
    pub formats: Vec<(Text, Text)>,
}

/// Dropping it ends the recording.
pub struct Tracer {
    pub coverage: Coverage,
    drain: Drain,
    programs: Option<Programs>,
    factory: EventFactory,
    rings: Rings,
    /// They count until they are closed.
    counters: Vec<File>,
}

impl Tracer {
    /// Chooses the capture and maps its rings. `selection` is `None` for a command.
    pub fn open(
        options: &Options,
        selection: Option<&Selection>,
        outlets: Outlets,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, Error> {
        let mut factory = EventFactory::new(options)
            .map_err(|source| Error::from_kernel("open a perf event", source))?;
        let cpus = cpus::online().map_err(|source| Error::from_kernel("list the CPUs", source))?;
        let counters = counters::available(&options.counters, notices);
        let mut kinds = vec![RingKind::Tasks, RingKind::Timeline, RingKind::Stacks];
        kinds.extend(counters::ring_kinds(&counters));
        kinds.extend(options.on_cpu_hz.map(|_| RingKind::Running));
        kinds.extend(options.spans.first().map(|_| RingKind::Marks));
        let mut sizes = RingSizes::new(options, cpus.len(), &kinds);

        let timeline_size = sizes.of(RingKind::Timeline);
        let (programs, ebpf) =
            load_programs(options, selection, &cpus, timeline_size, notices)?.unzip();
        if programs.is_some() {
            kinds.retain(|&kind| kind != RingKind::Timeline);
            sizes.expect_few_stacks();
        } else {
            factory.tracepoints = Tracepoints::discover(options, notices);
            factory.switches = choose_switches(&factory, selection, cpus[0]);
        }
        let (rings, readers) = Rings::map(&factory, &cpus, &kinds, sizes, notices)?;

        let Outlets { batches, backlog, verdicts, runtimes, control } = outlets;
        let no_thread = |source| Error::from_kernel("start a thread", source);
        let mut perf = PerfRings::new(readers, factory.parser(), verdicts);
        let prober = || {
            Prober::spawn_urgent(options, runtimes.clone(), backlog.clone(), batches.clone())
                .map_err(no_thread)
        };
        if let Some(rate) = options.max_stack_rate.filter(|_| programs.is_none()) {
            perf.limit_rate(rate, LongWaits::new(prober()?));
        }
        let (prober, runtime_waits) = (prober()?, RuntimeWaits::new(runtimes));
        let deep_waits = DeepWaits::new(options.stack_size.0 as usize);
        let share =
            options.max_stack_rate.map(|rate| HostShare::new(rate, cpus.len(), clock::now()));
        let drain = Drain::spawn(
            Inputs { perf, ebpf, share, runtime_waits, deep_waits, prober },
            backlog,
            control,
            batches,
        )
        .map_err(no_thread)?;
        let coverage = Coverage {
            capture: if programs.is_some() { Capture::Ebpf } else { Capture::Perf },
            cpus,
            stack_ring_size: rings.stack_ring_size,
            has_wakeups: options.wakeups,
            has_tracepoint: programs.is_some() || factory.tracepoints.switch.is_some(),
            sees_all_switches: false,
            sees_all_tasks: programs.is_some(),
            counters,
            formats: factory.tracepoints.formats.clone(),
        };
        Ok(Self { coverage, drain, programs, factory, rings, counters: Vec::new() })
    }

    /// Only the programs note the ends of sockets.
    pub fn take_sockets(&mut self) -> Option<NotedSockets> {
        self.programs.as_mut()?.take_sockets()
    }

    pub fn window(&self) -> &Arc<Window> {
        &self.drain.window
    }

    /// Traces the selection, or else the command that the thread `launcher` will start.
    pub fn attach(
        &mut self,
        selection: Option<&Selection>,
        launcher: Option<Tid>,
        notices: &mut Vec<Notice>,
    ) -> Result<(), Error> {
        let Coverage { cpus, counters, has_wakeups, sees_all_switches, sees_all_tasks, .. } =
            &mut self.coverage;
        self.counters = counters::open(counters, &self.factory, &self.rings, cpus)
            .map_err(|source| Error::from_kernel("open the counters", source))?;
        let mut attacher = Attacher::new(&self.factory, &self.rings, cpus);
        let failed = |source| Error::from_kernel("attach to the target", source);
        if let Some(programs) = &mut self.programs {
            serve(programs, &mut attacher, self.factory.samples_running()).map_err(failed)?;
            programs.start(selection, launcher);
        } else {
            *has_wakeups = attacher.add_wakeups(notices);
            let is_cpu_wide = attacher.attach(selection, launcher, notices).map_err(failed)?;
            (*sees_all_switches, *sees_all_tasks) = (is_cpu_wide, is_cpu_wide);
            attacher.add_clues();
        }
        self.drain.hand_over(attacher.into_events());
        Ok(())
    }

    /// Sets the breakpoints, and returns what the hits of each event stand for.
    pub fn mark(
        &self,
        breakpoints: Vec<Breakpoint>,
    ) -> Result<FxHashMap<BreakpointEvent, Box<[Mark]>>, Error> {
        let mut attacher = Attacher::new(&self.factory, &self.rings, &self.coverage.cpus);
        let mut marks = FxHashMap::default();
        for breakpoint in breakpoints {
            let events = attacher.add_breakpoint(&breakpoint).map_err(|cause| {
                let cure = match cause.raw_os_error() {
                    Some(libc::EACCES | libc::EPERM) => "probes need root or CAP_SYS_ADMIN",
                    Some(libc::EMFILE) => "raise `ulimit -n`",
                    _ => "try another probe, or leave --span out",
                };
                let probe = breakpoint.probe.as_str().into();
                Error::Probe { probe, cause: format!("{cause}; {cure}") }
            })?;
            marks.extend(events.into_iter().map(|event| (event, breakpoint.marks.clone())));
        }
        self.drain.hand_over(attacher.into_events());
        Ok(marks)
    }

    /// Moves on to the cgroup that has taken the recorded one's name, if there is one.
    pub fn follow_successor(&self, cgroup: &Cgroup) {
        let Some(inode) = cgroup.successor() else { return };
        if let Some(programs) = &self.programs {
            programs.follow_cgroup(inode);
        } else if !self.coverage.sees_all_switches {
            let mut attacher = Attacher::new(&self.factory, &self.rings, &self.coverage.cpus);
            // It may be gone again already.
            if attacher.attach_cgroup(cgroup).is_err() {
                return;
            }
            self.drain.hand_over(attacher.into_events());
        }
        cgroup.move_to(inode);
    }

    /// Perf events cannot tell one site from another, so only the programs take requests.
    pub fn steer(&mut self, requests: impl Iterator<Item = SiteRequest>) {
        if let Some(programs) = &mut self.programs {
            requests.for_each(|request| programs.steer(request));
        }
    }
}

fn load_programs(
    options: &Options,
    selection: Option<&Selection>,
    cpus: &[Cpu],
    ring_size: ByteSize,
    notices: &mut Vec<Notice>,
) -> Result<Option<(Programs, EventRings)>, Error> {
    let load =
        || Programs::load(options, selection, cpus, ring_size).map_err(|why| why.to_string());
    match options.capture {
        Capture::Perf => Ok(None),
        Capture::Ebpf => load().map(Some).map_err(Error::NoEbpf),
        Capture::Auto => Ok(load().map_err(|cause| notices.push(Notice::NoEbpf(cause))).ok()),
    }
}

/// A sample names the next thread only as the initial PID namespace does, and a cgroup's or a
/// task's event does not see a switch to it.
fn choose_switches(factory: &EventFactory, selection: Option<&Selection>, cpu: Cpu) -> Switches {
    let is_cgroup = matches!(selection, Some(Selection::Cgroup(_)));
    match factory.tracepoints.switch.is_some() && factory.may_trace_cpu(cpu) {
        true if proc::pid_namespace().is_none() && !is_cgroup => Switches::FromSamples,
        true => Switches::FromRecords,
        false => Switches::OfEachTask,
    }
}

/// Opens the perf events that the programs need beside them.
fn serve(
    programs: &mut Programs,
    attacher: &mut Attacher,
    samples_running: bool,
) -> io::Result<()> {
    let filter = samples_running.then(|| programs.sample_filter()).transpose()?;
    attacher.attach_for_programs(filter.as_ref(), |cpu, event| programs.send_stacks_to(cpu, event))
}
