//! Hands each record to the part of the join that it concerns.

use offtrace_format::{EventKind, Loss, Mark, Nanos, Object, Pid, Ring, Tid};
use rustc_hash::FxHashMap;

use super::counts::CounterSums;
use super::lifecycle::Lifecycle;
use super::lookups::{self, Schedule};
use super::output::Output;
use super::outsiders::Outsiders;
use super::readings::Readings;
use super::scope::Scope;
use super::sockets;
use super::stacks::StackBuilder;
use super::switches::{CpuStates, Switches};
use super::tasks::{Process, Tasks};
use super::throttling::Throttling;
use crate::code::{AddressSpace, Catalog, Mapping};
use crate::host::proc::Identity;
use crate::intern::{Definitions, Interner};
use crate::order::Input;
use crate::probe::{Inspector, Request};
use crate::raw::{Body, BreakpointEvent, CounterGroups, MappedFile, Raw, Stamp};

pub struct Joiner {
    pub output: Output,
    pub stacks: StackBuilder,
    /// What a hit of each breakpoint stands for.
    pub marks: FxHashMap<BreakpointEvent, Box<[Mark]>>,
    inspector: Box<dyn Inspector>,
    scope: Scope,
    tasks: Tasks,
    cpus: CpuStates,
    outsiders: Outsiders,
    schedule: Schedule,
    counters: CounterSums,
    throttling: Throttling,
}

impl Joiner {
    pub fn new(scope: Scope, interner: Interner, inspector: Box<dyn Inspector>) -> Self {
        Self {
            output: Output::default(),
            stacks: StackBuilder::new(interner),
            marks: FxHashMap::default(),
            inspector,
            tasks: Tasks::new(scope.has_global_ids, scope.verdicts.clone()),
            scope,
            cpus: CpuStates::default(),
            outsiders: Outsiders::default(),
            schedule: Schedule::default(),
            counters: CounterSums::default(),
            throttling: Throttling::default(),
        }
    }

    pub fn count(&mut self, groups: CounterGroups) {
        self.counters = CounterSums::new(groups);
    }

    pub fn catalog(&mut self) -> &mut Catalog {
        &mut self.stacks.catalog
    }

    /// Takes in a thread that existed before its events did.
    pub fn add_existing(&mut self, tid: Tid, identity: Identity) {
        let stamp = Stamp { pid: identity.pid, tid, ..Stamp::default() };
        self.lifecycle().introduce(&stamp, identity);
        if let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
            self.stacks.read_space(&stamp, process, &mut *self.inspector, &mut self.output);
            self.stacks.list_runtime(stamp.pid, process);
        }
    }

    /// Announces the launched command, which is recorded from its exec on.
    pub fn expect_process(&mut self, pid: Pid) {
        let mut process = Process::new(None, Some(AddressSpace::default()));
        process.awaits_exec = true;
        self.tasks.processes.insert(pid, process);
    }

    pub fn has_live_targets(&self) -> bool {
        !self.tasks.processes.is_empty()
    }

    /// Sends what is to be asked of `/proc`, and returns whether answers are still to come.
    pub fn awaits_answers(&mut self) -> bool {
        self.inspector.send_requests();
        self.inspector.has_open_requests()
    }

    /// Notes a record that is yet to be put in order.
    #[inline]
    pub fn foresee(&mut self, raw: &Raw) {
        if let Body::Fork { parent_pid, .. } = raw.body {
            self.scope.foresee_fork(raw.stamp.pid, parent_pid, &self.tasks);
        }
    }

    /// These threads' waits are over, although the join has not come that far.
    pub fn foresee_switch_ins(&mut self, tids: impl Iterator<Item = Tid>) {
        self.schedule.forget_waits(tids);
    }

    /// Opens a target's file ahead of the join, because its process may not live that long.
    pub fn foresee_mapping(&mut self, stamp: Stamp, file: MappedFile) -> Input {
        match self.scope.is_likely(stamp.pid, &self.tasks) {
            true => Input::Mapping(stamp, self.stacks.catalog.resolve(&file, &stamp).into()),
            false => Input::Record(Raw { stamp, body: Body::Mapped(file.into()) }),
        }
    }

    /// Does what is due, once everything up to `now` has been joined.
    pub fn tick(&mut self, now: Nanos) {
        self.schedule.run(now, &mut self.tasks, &mut *self.inspector, &mut self.output);
        self.inspector.send_requests();
        self.throttling.tick(now, &mut self.tasks);
        self.counters.store_if_due(now, &mut self.output);
    }

    /// A segment may be read alone, so it is given all that was held back.
    pub fn end_segment(&mut self, now: Nanos) {
        self.counters.store_all(now, &mut self.output);
        for (&pid, process) in &mut self.tasks.processes {
            process.descriptors.confirm(pid, now, &mut self.output);
        }
    }

    /// Starts the ids afresh, and returns what they stood for. Outsiders, descriptors and locks are
    /// named again; `awaited` is what threads are blocked on, and `holders` who has their locks.
    pub fn begin_segment(
        &mut self,
        time: Nanos,
        awaited: impl Iterator<Item = (Pid, Tid, Object)>,
        holders: impl Iterator<Item = Tid>,
    ) -> Definitions {
        self.outsiders = Outsiders::default();
        self.counters.forget();
        for process in self.tasks.processes.values_mut() {
            process.descriptors.begin_segment();
            process.locks.forget_names();
            process.sockets.clear();
        }
        let stamp = |pid, tid| Stamp { time, pid, tid, ..Stamp::default() };
        for (pid, tid, object) in awaited {
            match (object, self.tasks.processes.get_mut(&pid)) {
                (Object::Descriptor(number), _) => {
                    self.inspector.request(pid, tid, Request::File(number))
                }
                (Object::Futex(address), Some(process)) => {
                    process.locks.name(&stamp(pid, tid), address, &process.space, &mut self.output);
                }
                _ => {}
            }
        }
        for holder in holders.map(|tid| stamp(Pid(0), tid)) {
            self.outsiders.name(&holder, None, &self.tasks, &mut *self.inspector, &mut self.output);
        }
        self.inspector.send_requests();
        self.stacks.begin_segment(self.tasks.threads.values_mut())
    }

    #[inline]
    pub fn join(&mut self, input: Input) {
        let (stamp, body) = match input {
            Input::Mapping(stamp, mapping) => return self.map(&stamp, *mapping),
            Input::Record(Raw { stamp, body }) => (stamp, body),
        };
        match body {
            Body::Loss(loss) => self.lose(&stamp, loss),
            Body::TasksLost { until } => {
                self.tasks.distrust(until, self.inspector.is_live());
                self.scope.distrust();
            }
            Body::WakerStack(wakee, stack) => {
                self.cpus.of(&stamp).waker_stack = Some((wakee, stack))
            }
            Body::Waking { wakee, waker, name, stack } => {
                self.switches().wake(&stamp, wakee, (waker, name), stack);
            }
            Body::Counts(counts) => self.counters.add(&stamp, &counts, &self.tasks),
            Body::Members { since, tids } => self.lifecycle().enrol(&stamp, since, &tids),
            Body::Throttled { cgroup_id, since } => {
                self.throttling.throttled(
                    &stamp,
                    (cgroup_id, since),
                    &mut self.tasks,
                    &mut self.output,
                );
            }
            Body::Refill => {
                self.throttling.refill(
                    &stamp,
                    &mut self.tasks,
                    &mut *self.inspector,
                    &mut self.output,
                );
            }
            Body::MarksLost(lost) => self.output.emit(&stamp, EventKind::MarksLost(lost)),
            _ if !stamp.is_visible() => {}
            // Every process that runs the binary hits its breakpoints.
            Body::Hit(event) => {
                let marks = self.marks.get(&event).filter(|_| self.tasks.has_thread(&stamp));
                for &mark in marks.into_iter().flatten() {
                    self.output.emit(&stamp, EventKind::Mark(mark));
                }
            }
            Body::Sample(sample) => self.cpus.of(&stamp).sample = Some((stamp, sample)),
            Body::SwitchIn(predecessor) => {
                let is_recorded = self.lifecycle().is_traced(&stamp);
                self.switches().switch_in(&stamp, predecessor, is_recorded);
            }
            Body::SwitchOut { preempted, departure } => {
                let is_recorded = self.lifecycle().is_traced(&stamp);
                self.switches().switch_out(&stamp, preempted, departure, is_recorded);
            }
            Body::Running(period, stack) => {
                if self.lifecycle().is_traced(&stamp) {
                    self.switches().running(&stamp, period, &stack);
                }
            }
            Body::Ready(inode) => {
                if let Some((_, process)) = self.tasks.get_mut(stamp.tid) {
                    sockets::name(&stamp, inode, process, &mut *self.inspector, &mut self.output);
                    self.output.emit(&stamp, EventKind::Ready(inode));
                }
            }
            Body::Socket(socket) => self.output.emit_for_process(&stamp, EventKind::Socket(socket)),
            Body::Probed(probed) => self.readings().blocked(&stamp, *probed),
            Body::RunningIn(runtime) => self.readings().running(&stamp, &runtime),
            Body::Lock { since, reading } => self.switches().holders().read(&stamp, since, reading),
            body => self.join_task_record(&stamp, body),
        }
    }

    fn join_task_record(&mut self, stamp: &Stamp, body: Body) {
        match body {
            Body::Member => drop(self.lifecycle().is_traced(stamp)),
            Body::Fork { parent_pid, parent_tid } => {
                self.lifecycle().fork(stamp, parent_pid, parent_tid)
            }
            Body::Exit => {
                self.lifecycle().exit_recorded(stamp);
                // Its last switch-out may not be seen, and its tid's next owner is no repeat.
                self.cpus.of(stamp).last_switch = None;
            }
            Body::Migrated => {
                self.tasks
                    .threads
                    .entry(stamp.tid)
                    .and_modify(|thread| thread.turn.cpu = stamp.cpu);
            }
            Body::Quotas(quotas) => self.throttling.learn(stamp, quotas, &mut self.tasks),
            Body::Gone { since } => self.lifecycle().gone(stamp, since),
            Body::Comm { name, by_exec: true } => self.lifecycle().exec(stamp, name),
            Body::Comm { name, by_exec: false } => self.tasks.rename(stamp, name, &mut self.output),
            Body::Mapped(file) if self.tasks.has_process(stamp.pid) => {
                let mapping = self.stacks.catalog.resolve(&file, stamp);
                self.map(stamp, mapping);
            }
            body => {
                if let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
                    let inspector = &mut *self.inspector;
                    lookups::take_answer(stamp, body, process, inspector, &mut self.output);
                }
            }
        }
    }

    fn map(&mut self, stamp: &Stamp, mapping: Mapping) {
        self.tasks.map(stamp, mapping);
        if let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
            self.stacks.list_runtime(stamp.pid, process);
        }
    }

    fn lose(&mut self, stamp: &Stamp, loss: Loss) {
        if loss.ring == Ring::Timeline && loss.until > stamp.time {
            self.cpus.lose(stamp, loss.until);
            self.throttling.lost_until = self.throttling.lost_until.max(loss.until);
            self.schedule.sweep_after(loss.until);
        }
        self.output.emit(stamp, EventKind::Loss(loss));
    }

    #[inline]
    fn lifecycle(&mut self) -> Lifecycle<'_> {
        let Self { tasks, scope, counters, throttling, inspector, output, .. } = self;
        Lifecycle { tasks, scope, counters, throttling, inspector: &mut **inspector, output }
    }

    fn readings(&mut self) -> Readings<'_> {
        let Self { tasks, stacks, schedule, inspector, output, .. } = self;
        Readings { tasks, stacks, schedule, inspector: &mut **inspector, output }
    }

    #[inline]
    fn switches(&mut self) -> Switches<'_> {
        let Self {
            tasks, cpus, stacks, outsiders, schedule, throttling, inspector, output, ..
        } = self;
        let inspector = &mut **inspector;
        Switches { tasks, cpus, stacks, outsiders, schedule, throttling, inspector, output }
    }
}
