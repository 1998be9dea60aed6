//! Sets one of the two captures up, and keeps it on its targets.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use offtrace_format::{Cpu, Mark, Nanos, Text, Tid};
use rustc_hash::FxHashMap;

use super::backlog::Backlog;
use super::collector::Collector;
use super::ebpf::{EventRings, Programs};
use super::hotplug::Hotplug;
use super::perf::{
    Attacher, Breakpoint, EventFactory, PerfRings, RingKind, RingSizes, Rings, Switches,
    SystemCallHooks, Tracepoints, counters,
};
use super::rate_limit::HostShare;
use super::reader::{Handover, SourceReader};
use super::targets::Selection;
use super::verdicts::Verdicts;
use super::window::Window;
use crate::base::host::cgroup::Cgroup;
use crate::base::host::tracefs::Tracefs;
use crate::base::host::{clock, cpus, proc};
use crate::base::raw::{BreakpointEvent, CounterGroups, SiteRequest};
use crate::{ByteSize, Capture, Error, Notice, Options};

/// No loop in a target is likely to be in step with it.
const DEFAULT_ON_CPU_HZ: u32 = 49;

/// What a hit of each breakpoint's event stands for.
pub type Marks = FxHashMap<BreakpointEvent, Box<[Mark]>>;

/// Which calls on sockets are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SocketCalls {
    All,
    /// Sends, receives and arrivals. The others need tracefs and `CONFIG_FTRACE_SYSCALLS`.
    Transfers,
    #[default]
    NotWanted,
    NeedEbpf,
    NeedNewerKernel,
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
    pub socket_calls: SocketCalls,
    pub on_cpu_hz: Option<u32>,
    /// A wait's callers are checked when it is over, if it was long.
    pub checks_resumed_waits: bool,
    /// Switches of threads that are not targets are seen too.
    pub sees_all_switches: bool,
    /// So are their forks, exits and mappings.
    pub sees_all_tasks: bool,
    /// The optional eBPF programs that could not be attached.
    pub missing_hooks: Vec<&'static str>,
    pub counters: CounterGroups,
    /// The `format` file of each tracepoint that is decoded.
    pub formats: Vec<(Text, Text)>,
}

/// Dropping it takes the programs out of the kernel.
pub struct Tracer {
    pub coverage: Coverage,
    pub window: Arc<Window>,
    handovers: Sender<Handover>,
    programs: Option<Programs>,
    system_call_hooks: SystemCallHooks,
    factory: EventFactory,
    rings: Rings,
    /// They count until they are closed.
    counters: Vec<File>,
    /// What a CPU that comes online needs, beside the settings.
    breakpoints: Vec<Breakpoint>,
    cgroup: Option<Cgroup>,
}

impl Tracer {
    /// Chooses the capture and maps its rings. `selection` is `None` for a command.
    pub fn open(
        options: &Options,
        selection: Option<&Selection>,
        backlog: Backlog,
        verdicts: Verdicts,
        notices: &mut Vec<Notice>,
    ) -> Result<(Self, SourceReader), Error> {
        let mut factory = EventFactory::new(options)
            .map_err(|source| Error::from_kernel("open a perf event", source))?;
        let online =
            cpus::online().map_err(|source| Error::from_kernel("list the CPUs", source))?;
        let cpus = cpus::present().unwrap_or_else(|| online.clone());
        let counters = counters::available(&options.counters, notices);
        let mut kinds =
            vec![RingKind::Tasks, RingKind::Timeline, RingKind::Stacks, RingKind::Running];
        kinds.extend(counters::ring_kinds(&counters));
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
            factory.switches = choose_switches(&factory, selection, online[0]);
        }
        // A timer on a thread or a cgroup is stopped and started at each of its switches.
        let is_cpu_wide = programs.is_some()
            || factory.switches != Switches::OfEachTask
                && !matches!(selection, Some(Selection::Cgroup(_)));
        let on_cpu_hz =
            options.on_cpu_hz.or(is_cpu_wide.then_some(DEFAULT_ON_CPU_HZ)).filter(|&hz| hz > 0);
        factory.running_period = on_cpu_hz.map(|hz| Nanos(1_000_000_000 / u64::from(hz)));
        kinds.retain(|&kind| kind != RingKind::Running || on_cpu_hz.is_some());
        let (rings, readers) = Rings::map(&factory, &cpus, &kinds, sizes, notices)?;

        let mut perf = PerfRings::new(readers, factory.parser(), verdicts);
        if let Some(rate) = options.max_stack_rate.filter(|_| programs.is_none()) {
            perf.limit_rate(rate);
        }
        let (window, (handovers, handed_over)) = (Arc::new(Window::default()), channel());
        let reader = SourceReader {
            perf,
            ebpf,
            share: options
                .max_stack_rate
                .map(|rate| HostShare::new(rate, online.len(), clock::now())),
            collector: Collector::new(window.clone(), backlog),
            handovers: handed_over,
            hotplug: Hotplug::new(&online),
            untraced: Vec::new(),
        };
        let coverage = Coverage {
            capture: if programs.is_some() { Capture::Ebpf } else { Capture::Perf },
            cpus: online,
            stack_ring_size: rings.stack_ring_size,
            has_wakeups: options.wakeups,
            has_tracepoint: programs.is_some() || factory.tracepoints.switch.is_some(),
            socket_calls: match &programs {
                _ if !options.sockets => SocketCalls::NotWanted,
                None => SocketCalls::NeedEbpf,
                Some(programs) if programs.sees_transfers => SocketCalls::Transfers,
                Some(_) => SocketCalls::NeedNewerKernel,
            },
            on_cpu_hz,
            checks_resumed_waits: programs.as_ref().is_some_and(|of| of.has_resume_hook),
            sees_all_switches: false,
            sees_all_tasks: programs.is_some(),
            missing_hooks: programs.iter().flat_map(|of| of.missing_hooks.clone()).collect(),
            counters,
            formats: factory.tracepoints.formats.clone(),
        };
        let tracer = Self {
            coverage,
            window,
            handovers,
            programs,
            system_call_hooks: SystemCallHooks::default(),
            factory,
            rings,
            counters: Vec::new(),
            breakpoints: Vec::new(),
            cgroup: selection.and_then(Selection::cgroup),
        };
        Ok((tracer, reader))
    }

    /// Traces the selection, or else the command that the thread `launcher` will start.
    pub fn attach(
        &mut self,
        selection: Option<&Selection>,
        launcher: Option<Tid>,
        notices: &mut Vec<Notice>,
    ) -> Result<(), Error> {
        if self.coverage.socket_calls == SocketCalls::Transfers && self.hook_system_calls().is_ok()
        {
            self.coverage.socket_calls = SocketCalls::All;
        }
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
        hand_over(&self.handovers, attacher, None);
        Ok(())
    }

    fn hook_system_calls(&mut self) -> io::Result<()> {
        let (tracefs, mut hooks) = (Tracefs::open()?, SystemCallHooks::default());
        let programs = self.programs.as_mut().ok_or(io::ErrorKind::Unsupported)?;
        for (tracepoint, program) in programs.system_call_programs()? {
            hooks.attach(&tracefs, tracepoint, &program, self.coverage.cpus[0])?;
        }
        self.system_call_hooks = hooks;
        Ok(())
    }

    /// Has the arrivals on a socket recorded, although `user` has not used it since the start.
    pub fn follow_socket(&mut self, inode: u64, user: Tid) {
        self.programs.iter_mut().for_each(|programs| programs.follow_socket(inode, user));
    }

    /// How many socket calls the kernel has not shown the programs, since this was last asked.
    pub fn take_skipped_socket_calls(&mut self) -> u64 {
        self.programs.as_mut().map_or(0, Programs::take_skipped_socket_calls)
    }

    /// Sets the breakpoints.
    pub fn mark(&mut self, breakpoints: Vec<Breakpoint>) -> Result<Marks, Error> {
        self.breakpoints = breakpoints;
        let mut attacher = Attacher::new(&self.factory, &self.rings, &self.coverage.cpus);
        let marks = add_breakpoints(&mut attacher, &self.breakpoints)?;
        hand_over(&self.handovers, attacher, None);
        Ok(marks)
    }

    /// Opens the events of a CPU that has come online. It fails for one that has no rings.
    pub fn restore(&mut self, cpu: Cpu) -> io::Result<Marks> {
        let Self { coverage, factory, rings, .. } = self;
        let cpus = [cpu];
        let mut attacher = Attacher::new(factory, rings, &cpus);
        self.counters.extend(counters::open(&coverage.counters, factory, rings, &cpus)?);
        if let Some(programs) = &mut self.programs {
            serve(programs, &mut attacher, factory.samples_running())?;
        } else {
            if coverage.has_wakeups {
                attacher.add_wakeups(&mut Vec::new());
            }
            match &self.cgroup {
                _ if coverage.sees_all_switches => attacher.attach_whole_cpus()?,
                Some(cgroup) => attacher.attach_cgroup(cgroup)?,
                None if rings.cpus().contains(&cpu) => {}
                None => return Err(io::ErrorKind::NotFound.into()),
            }
            attacher.add_clues();
        }
        let marks = add_breakpoints(&mut attacher, &self.breakpoints).map_err(io::Error::other)?;
        hand_over(&self.handovers, attacher, Some(cpu));
        Ok(marks)
    }

    /// The CPU has gone offline again before its events could be opened.
    pub fn give_up(&self, cpu: Cpu) {
        hand_over(&self.handovers, Attacher::new(&self.factory, &self.rings, &[]), Some(cpu));
    }

    /// Moves on to the cgroup that has taken the recorded one's name, if there is one.
    pub fn follow_successor(&self) {
        let Some(cgroup) = &self.cgroup else { return };
        let Some(inode) = cgroup.successor() else { return };
        if let Some(programs) = &self.programs {
            programs.follow_cgroup(inode);
        } else if !self.coverage.sees_all_switches {
            let cpus = cpus::online().unwrap_or_else(|_| self.coverage.cpus.clone());
            let mut attacher = Attacher::new(&self.factory, &self.rings, &cpus);
            // It may be gone again already.
            if attacher.attach_cgroup(cgroup).is_err() {
                return;
            }
            hand_over(&self.handovers, attacher, None);
        }
        cgroup.move_to(inode);
    }

    /// Perf events cannot tell one site from another, so only the programs take requests.
    pub fn steer(&mut self, request: &SiteRequest) {
        self.programs.iter_mut().for_each(|programs| programs.steer(request));
    }
}

fn hand_over(handovers: &Sender<Handover>, attacher: Attacher, restored_cpu: Option<Cpu>) {
    // If the reader has ended already, closing the events here is just as good.
    let _ = handovers.send(Handover { events: attacher.into_events(), restored_cpu });
}

fn add_breakpoints(attacher: &mut Attacher, breakpoints: &[Breakpoint]) -> Result<Marks, Error> {
    let mut marks = Marks::default();
    for breakpoint in breakpoints {
        let events = attacher.add_breakpoint(breakpoint).map_err(|cause| {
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
    Ok(marks)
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
