//! Joins the ordered records into events: a switch with its sample, a thread with its process.

mod counts;
mod lifecycle;
mod lookups;
mod scope;
mod switches;
mod tasks;

use offtrace_format::{Cpu, Event, EventKind, Loss, Nanos, Pid, Ring, Text, Tid};
use rustc_hash::FxHashMap;

use crate::anomaly::Oddities;
use crate::capture::Groups;
use crate::code::Catalog;
use crate::host::patience::Patience;
use crate::host::proc;
use crate::intern::Interner;
use crate::order::Input;
use crate::probe::{Prober, Request};
use crate::raw::{Body, Raw, Stamp, SwitchSample};
pub use counts::COUNTER_INTERVAL;
pub use scope::Admit;
use scope::Scope;
use tasks::Tasks;

/// What one CPU's next switch record is joined with.
#[derive(Default)]
struct CpuState {
    /// The tracepoint fires just before the switch record is written.
    sample: Option<(Stamp, Box<SwitchSample>)>,
    /// The thread and whether it was a switch-in.
    last_switch: Option<(Tid, bool)>,
    lost_until: Nanos,
}

/// Whether `/proc` has anything to say about the threads.
enum Source {
    Live(Prober),
    Import { is_of_this_host: bool },
}

impl Source {
    fn is_live(&self) -> bool {
        matches!(self, Self::Live(_))
    }

    fn request(&mut self, pid: Pid, tid: Tid, request: Request) {
        if let Self::Live(prober) = self {
            prober.request(pid, tid, request);
        }
    }

    fn send_requests(&mut self) {
        if let Self::Live(prober) = self {
            prober.send_requests();
        }
    }

    fn comm(&self, tid: Tid) -> Option<Text> {
        self.is_live().then(|| proc::comm(tid))?
    }

    fn parent(&self, tid: Tid) -> Option<Pid> {
        self.is_live().then(|| proc::status(tid)?.parent)?
    }
}

pub struct Joiner {
    /// What the inputs so far came to, for the next stage to take.
    pub events: Vec<Event>,
    pub interner: Interner,
    pub catalog: Catalog,
    pub oddities: Oddities,
    /// The kernel takes a task's own events away when it starts a setuid program, but not a CPU's.
    pub events_outlast_setuid: bool,
    scope: Scope,
    tasks: Tasks,
    cpus: FxHashMap<Cpu, CpuState>,
    /// The name that each outsider was last given, and when.
    outsiders: FxHashMap<Tid, (Text, Nanos)>,
    source: Source,
    patience: Patience,
    schedule: lookups::Schedule,
    tallies: counts::Tallies,
    /// Until then, records only keep the tables right.
    is_recording: bool,
}

impl Joiner {
    pub fn new(admit: Admit, interner: Interner, prober: Prober) -> Self {
        let (scope, tasks) =
            (Scope::new(admit, proc::own_pid()), Tasks::new(proc::in_initial_namespace()));
        Self::of(scope, tasks, interner, Source::Live(prober))
    }

    /// The ids in payloads must have been translated to those of the records' own namespace.
    pub fn for_import(interner: Interner, is_of_this_host: bool) -> Self {
        Self::of(
            Scope::new(Admit::Everything, Pid(0)),
            Tasks::new(true),
            interner,
            Source::Import { is_of_this_host },
        )
    }

    fn of(scope: Scope, tasks: Tasks, interner: Interner, source: Source) -> Self {
        Self {
            events: Vec::new(),
            interner,
            catalog: Catalog::default(),
            oddities: Oddities::default(),
            events_outlast_setuid: false,
            scope,
            tasks,
            cpus: FxHashMap::default(),
            outsiders: FxHashMap::default(),
            source,
            patience: Patience::default(),
            schedule: lookups::Schedule::default(),
            tallies: counts::Tallies::default(),
            is_recording: false,
        }
    }

    /// Begins the recording with every thread that is alive, and any loss that is under way.
    pub fn start(&mut self, time: Nanos) {
        self.is_recording = true;
        let mut tids: Vec<Tid> = self.tasks.threads.keys().copied().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.introduce(tid, time));
        self.source.send_requests();

        let lossy = self.cpus.iter().filter(|(_, state)| state.lost_until > time);
        let lossy: Vec<_> = lossy.map(|(&cpu, state)| (cpu, state.lost_until)).collect();
        for (cpu, until) in lossy {
            let loss = Loss { ring: Ring::Timeline, until, count: 0 };
            self.emit(&Stamp { time, cpu, ..Stamp::default() }, EventKind::Loss(loss));
        }
    }

    pub fn count(&mut self, groups: Groups) {
        self.tallies.groups = groups;
    }

    /// Does what is due, once everything up to `now` has been joined.
    pub fn tick(&mut self, now: Nanos) {
        self.ask_what_is_due(now);
        self.source.send_requests();
        self.store_counts(now, false);
    }

    pub fn finish(&mut self, end: Nanos) {
        self.store_counts(end, true);
    }

    pub fn has_live_targets(&self) -> bool {
        !self.tasks.processes.is_empty()
    }

    /// A segment may be read alone, so it names its outsiders and awaited descriptors again.
    pub fn begin_segment(&mut self, awaited: impl Iterator<Item = (Pid, Tid, u32)>) {
        self.outsiders.clear();
        awaited.for_each(|(pid, tid, number)| {
            self.source.request(pid, tid, Request::Descriptor(number))
        });
    }

    pub fn join(&mut self, input: Input) {
        let (stamp, body) = match input {
            Input::Mapping(stamp, mapping) => return self.map(&stamp, *mapping),
            Input::Record(Raw { stamp, body }) => (stamp, body),
        };
        match body {
            Body::Loss(loss) => self.lose(&stamp, loss),
            Body::Waking { wakee, waker, stack } => self.wake(&stamp, wakee, waker, stack),
            Body::Counts(counts) => self.counted(&stamp, &counts),
            Body::Members { since, tids } => self.enrol(&stamp, since, &tids),
            _ if !stamp.is_visible() => {}
            Body::Running(period, stack) => self.running(&stamp, period, &stack),
            Body::SwitchIn => self.switch_in(&stamp),
            Body::SwitchOut { preempted } => self.switch_out(&stamp, preempted),
            Body::Sample(sample) => self.cpu(&stamp).sample = Some((stamp, sample)),
            Body::Fork { parent_pid, parent_tid } => self.fork(&stamp, parent_pid, parent_tid),
            Body::Exit => self.exit_recorded(&stamp),
            Body::Comm { name, by_exec: true } => self.exec(&stamp, name),
            Body::Comm { name, by_exec: false } => self.rename(&stamp, name),
            Body::Probed(probed) => self.probed(&stamp, &probed),
            Body::Gone { since } => self.gone(&stamp, since),
            Body::Title(title) => self.titled(&stamp, title),
            Body::Cgroup(cgroup) => self.placed(&stamp, cgroup),
            Body::Descriptor(descriptor) => self.described(&stamp, descriptor),
        }
    }

    fn lose(&mut self, stamp: &Stamp, loss: Loss) {
        if loss.ring == Ring::Timeline && loss.until > stamp.time {
            *self.cpu(stamp) = CpuState { lost_until: loss.until, ..CpuState::default() };
            self.tasks.distrust(self.source.is_live());
            self.scope.forget_strangers();
            self.schedule.sweep_after(loss.until);
        }
        self.emit(stamp, EventKind::Loss(loss));
    }

    fn cpu(&mut self, stamp: &Stamp) -> &mut CpuState {
        self.cpus.entry(stamp.cpu).or_default()
    }

    fn emit(&mut self, stamp: &Stamp, kind: EventKind) {
        if self.is_recording {
            self.events.push(Event { time: stamp.time, cpu: stamp.cpu, tid: stamp.tid, kind });
        }
    }
}
