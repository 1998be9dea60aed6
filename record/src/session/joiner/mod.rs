//! Hands each record to the part of the stages that it concerns.

#[cfg(test)]
mod tests;

use offtrace_format::{
    EventKind, Loss, Nanos, Object, Pid, Ring, Sender, Signal, SocketAction, State, Tid,
};
use rustc_hash::FxHashMap;

use crate::base::anomaly::AnomalyKind;
use crate::base::host::proc::Identity;
use crate::base::raw::{Body, CounterGroups, MappedFile, Raw, Stamp};
use crate::inspect::code::{AddressSpace, Catalog, Mapping};
use crate::inspect::{Inspector, Question, Request};
use crate::sink::opening::{awaited_objects, living_holders};
use crate::source::Marks;
use crate::stacks::builder::StackBuilder;
use crate::stacks::intern::{Definitions, Interner};
use crate::stacks::readings::Readings;
use crate::stacks::thread_stacks::{ThreadStacks, Threads};
use crate::stacks::waits::{CpuStates, Switches};
use crate::threads::connections::Connections;
use crate::threads::counts::CounterSums;
use crate::threads::kernel_locks::KernelLocks;
use crate::threads::lifecycle::Lifecycle;
use crate::threads::load_rounds::LoadRounds;
use crate::threads::long_waits::{BlockerWriter, LongWaits};
use crate::threads::output::Output;
use crate::threads::outsiders::Outsiders;
use crate::threads::refresh::{self, Refresher};
use crate::threads::scope::Scope;
use crate::threads::table::Process;
use crate::threads::task_rounds::TaskRounds;
use crate::threads::tcp::TcpTroubles;
use crate::threads::throttling::Throttling;

pub struct Joiner {
    pub output: Output,
    pub stacks: StackBuilder,
    pub marks: Marks,
    pub table: Threads,
    inspector: Box<dyn Inspector>,
    scope: Scope,
    cpus: CpuStates,
    outsiders: Outsiders,
    connections: Connections,
    long_waits: LongWaits,
    tcp: TcpTroubles,
    kernel_locks: KernelLocks,
    load_rounds: LoadRounds,
    task_rounds: TaskRounds,
    refresher: Refresher,
    counters: CounterSums,
    throttling: Throttling,
    /// Mappings whose files have been opened, until their records come up.
    opened_ahead: FxHashMap<u64, Mapping>,
    opened_count: u64,
}

impl Joiner {
    pub fn new(scope: Scope, interner: Interner, inspector: Box<dyn Inspector>) -> Self {
        let mut stacks = StackBuilder::new(interner);
        stacks.checks_callers = scope.is_filtered;
        Self {
            output: Output::default(),
            stacks,
            marks: Marks::default(),
            inspector,
            table: Threads::new(scope.has_global_ids, scope.verdicts.clone()),
            cpus: CpuStates::default(),
            outsiders: Outsiders::default(),
            connections: Connections::new(scope.has_socket_calls),
            long_waits: LongWaits::default(),
            tcp: TcpTroubles::default(),
            kernel_locks: KernelLocks::default(),
            load_rounds: LoadRounds::default(),
            task_rounds: TaskRounds::default(),
            refresher: Refresher::new(scope.is_cgroup),
            counters: CounterSums::default(),
            throttling: Throttling::default(),
            opened_ahead: FxHashMap::default(),
            opened_count: 0,
            scope,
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
        if let Some(process) = self.table.processes.get_mut(&stamp.pid) {
            self.stacks.read_space(&stamp, process, &mut *self.inspector, &mut self.output);
            self.stacks.list_runtime(stamp.pid, process);
        }
    }

    /// Announces the launched command, which is recorded from its exec on.
    pub fn expect_process(&mut self, pid: Pid) {
        let mut process = Process::new(None, Some(AddressSpace::default()));
        process.awaits_exec = true;
        self.table.processes.insert(pid, process);
    }

    pub fn has_live_targets(&self) -> bool {
        !self.table.processes.is_empty()
    }

    /// What the stages ask of those before them. Most waits are over by now, and need no watch.
    pub fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        self.output.requests.drain(..).filter(|request| match request {
            Request::Watch { tid, began, .. } => self
                .table
                .threads
                .get(tid)
                .is_some_and(|of| of.last_switch.unwrap_or_default() == *began),
            _ => true,
        })
    }

    /// Notes a record that is yet to be put in order.
    #[inline]
    pub fn foresee(&mut self, raw: &Raw) {
        if let Body::Fork { parent_pid, .. } = raw.body {
            self.scope.foresee_fork(raw.stamp.pid, parent_pid, &self.table);
        }
    }

    /// Opens a target's file ahead of its record's turn, because its process may not live that long.
    pub fn foresee_mapping(&mut self, stamp: Stamp, file: MappedFile) -> Raw {
        if !self.scope.is_likely(stamp.pid, &self.table) {
            return Raw { stamp, body: Body::Mapped(file.into()) };
        }
        let mapping = self.stacks.catalog.resolve(&file, &stamp);
        self.keep_mapping(stamp, mapping)
    }

    /// Returns the record that stands for the mapping.
    pub fn keep_mapping(&mut self, stamp: Stamp, mapping: Mapping) -> Raw {
        self.opened_count += 1;
        self.opened_ahead.insert(self.opened_count, mapping);
        Raw { stamp, body: Body::MappedAhead(self.opened_count) }
    }

    /// Does what is due, once everything up to `now` has been joined.
    pub fn tick(&mut self, now: Nanos) {
        self.refresher.run(now, &mut self.table, &mut self.output);
        self.connections.drop_idle(now);
        if self.inspector.is_live() {
            self.long_waits.tick(now, &self.table, &mut self.output);
            self.load_rounds.tick(now, &self.table, &mut self.output);
        }
        if self.stacks.runtimes.is_some() {
            self.task_rounds.tick(now, &self.table, &mut self.output);
        }
        self.kernel_locks.forget_old(now);
        self.throttling.tick(now, &mut self.table);
        self.counters.store_if_due(now, &mut self.output);
        let spaces = self.table.processes.iter_mut().map(|(&pid, of)| (pid, &mut of.space));
        let mappings = |pid: Pid| self.inspector.mappings(pid, pid.leader()).unwrap_or_default();
        self.stacks.catalog.release_files(now, spaces, mappings);
    }

    /// A segment may be read alone, so it is given all that was held back.
    pub fn end_segment(&mut self, now: Nanos) {
        self.counters.store_all(now, &mut self.output);
        for (&pid, process) in self.table.processes.iter_mut() {
            process.descriptors.confirm(pid, now, &mut self.output);
        }
    }

    /// Starts the ids afresh, and returns what they stood for. Outsiders, descriptors, sockets and
    /// locks are named again.
    pub fn begin_segment(&mut self, time: Nanos) -> Definitions {
        self.outsiders = Outsiders::default();
        self.counters.forget();
        for process in self.table.processes.values_mut() {
            process.descriptors.begin_segment();
            process.locks.forget_names();
        }
        self.connections.begin_segment();
        let stamp = |pid, tid| Stamp { time, pid, tid, ..Stamp::default() };
        for (pid, tid, object) in Vec::from_iter(awaited_objects(&self.table)) {
            match (object, self.table.processes.get_mut(&pid)) {
                (Object::Descriptor(number), _) => {
                    self.output.ask(pid, tid, Question::File(number))
                }
                (Object::Futex(address), Some(process)) => {
                    process.locks.name(&stamp(pid, tid), address, &process.space, &mut self.output);
                }
                _ => {}
            }
        }
        for holder in living_holders(&self.table).map(|(_, holder)| stamp(Pid(0), holder.tid)) {
            self.outsiders.name(&holder, None, &self.table, &mut *self.inspector, &mut self.output);
        }
        self.blocker_writer().restate(time);
        self.stacks.begin_segment(self.table.threads.values_mut().map(|thread| &mut thread.stacks))
    }

    #[inline]
    pub fn join(&mut self, Raw { stamp, body }: Raw) {
        match body {
            Body::Loss(loss) => self.lose(&stamp, loss),
            Body::TasksLost { until } => {
                self.table.distrust(until, self.inspector.is_live());
                self.scope.distrust();
            }
            Body::WakerStack(wakee, stack) => {
                self.cpus.of(&stamp).waker_stack = Some((wakee, stack))
            }
            Body::Waking { wakee, waker, name, stack } => {
                self.switches().wake(&stamp, wakee, (waker, name), stack);
            }
            Body::Counts(counts) => self.counters.add(&stamp, &counts, &self.table),
            Body::Members { since, tids } => self.lifecycle().enrol(&stamp, since, &tids),
            Body::Throttled(hold) => {
                self.throttling.throttled(&stamp, hold, &mut self.table, &mut self.output);
            }
            Body::Refill => {
                self.throttling.refill(
                    &stamp,
                    &mut self.table,
                    &mut *self.inspector,
                    &mut self.output,
                );
            }
            Body::MarksLost(lost) => self.output.emit(&stamp, EventKind::MarksLost(lost)),
            Body::TcpTotals(totals) => {
                self.tcp.take_totals(&stamp, *totals, &mut self.connections, &mut self.output)
            }
            Body::CrowdedListener(seen) => self.tcp.take_listener(&stamp, *seen, &mut self.output),
            Body::Load(reading) if !stamp.is_visible() => self.output.emit(&stamp, *reading),
            Body::MappedAhead(number) => self
                .opened_ahead
                .remove(&number)
                .into_iter()
                .for_each(|mapping| self.map(&stamp, mapping)),
            _ if !stamp.is_visible() => {}
            // Every process that runs the binary hits its breakpoints.
            Body::Hit(event) => {
                let marks = self.marks.get(&event).filter(|_| self.table.has_thread(&stamp));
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
                let is_uninterruptible =
                    departure.is_some_and(|of| of.state == State::UNINTERRUPTIBLE);
                self.switches().switch_out(&stamp, preempted, departure, is_recorded);
                if is_uninterruptible && is_recorded && !self.kernel_locks.is_empty() {
                    let Self { kernel_locks, table, outsiders, inspector, output, .. } = self;
                    kernel_locks.write(&stamp, table, outsiders, &mut **inspector, output);
                }
            }
            Body::Running(period, stack) => {
                if self.lifecycle().is_traced(&stamp) {
                    self.switches().running(&stamp, period, *stack);
                }
            }
            Body::SampledIn(stack) => {
                let thread = self.table.threads.entry(stamp.tid);
                thread.and_modify(|thread| thread.stacks.sampled_in = Some((stamp.time, stack)));
            }
            Body::Resumed(snapshot) => self.readings().resumed(&stamp, snapshot.as_deref()),
            Body::Ready(inode) => {
                if self.table.threads.contains_key(&stamp.tid) {
                    self.connections.note_wait(&stamp, inode, &mut self.output);
                    self.output.emit(&stamp, EventKind::Ready(inode));
                }
            }
            Body::SocketCall(call) => {
                if matches!(call.action, SocketAction::Arrived(_))
                    || self.lifecycle().is_traced(&stamp)
                {
                    self.connections.note_call(&stamp, call, &mut self.output);
                }
            }
            Body::SocketDescribed(description) => {
                self.connections.describe(&stamp, description, &mut self.output)
            }
            Body::Socket(socket) => self.output.emit_for_process(&stamp, EventKind::Socket(socket)),
            Body::Probed(probed) => self.readings().blocked(&stamp, *probed),
            Body::Tasks(sample) => {
                for &inode in sample.groups.iter().flat_map(|group| &group.sockets) {
                    self.connections.note_wait(&stamp, inode, &mut self.output);
                }
                self.readings().tasks(&stamp, *sample)
            }
            Body::RunningIn(runtime) => self.readings().running(&stamp, &runtime),
            Body::Lock { since, reading } => self.switches().lock_read(&stamp, since, &reading),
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
                self.table
                    .threads
                    .entry(stamp.tid)
                    .and_modify(|thread| thread.turn.cpu = stamp.cpu);
            }
            Body::InCgroup { cgroup_id, is_own } => {
                if self.lifecycle().is_traced(stamp)
                    && let Some(thread) = self.table.threads.get_mut(&stamp.tid)
                {
                    thread.turn.add_cgroup(cgroup_id, is_own);
                    self.throttling.list(stamp.tid, &mut thread.turn);
                }
            }
            Body::Quotas(quotas) => {
                // The programs tell of every quota, wherever it is.
                let is_blind = quotas.may_have_more && !self.scope.is_filtered;
                self.output.anomalies.add(AnomalyKind::HiddenQuotas, is_blind.into());
                self.throttling.learn(stamp, *quotas, &mut self.table);
            }
            Body::ContendedLock(lock) => self.kernel_locks.note(stamp, *lock),
            Body::LockRefused(file) => self.long_waits.note_refusal(stamp, file, &mut self.table),
            Body::Blockers(found) => self.blocker_writer().take(stamp, found),
            Body::NoBlockers { since, is_final } => {
                self.long_waits.note_nobody(stamp, since, is_final, &self.table)
            }
            Body::Signal(signal) if self.table.has_process(stamp.pid) => self.signal(stamp, signal),
            Body::Gone { since } => self.lifecycle().gone(stamp, since),
            Body::Comm { name, by_exec: true } => self.lifecycle().exec(stamp, name),
            Body::Comm { name, by_exec: false } => self.table.rename(stamp, name, &mut self.output),
            Body::Mapped(file) if self.table.has_process(stamp.pid) => {
                let mapping = self.stacks.catalog.resolve(&file, stamp);
                self.map(stamp, mapping);
            }
            body => {
                if let Some(process) = self.table.processes.get_mut(&stamp.pid) {
                    refresh::take_answer(
                        stamp,
                        body,
                        process,
                        &mut self.connections,
                        &mut self.output,
                    );
                }
            }
        }
    }

    fn signal(&mut self, stamp: &Stamp, mut signal: Box<Signal>) {
        if let Sender::Process { parent, .. } = &mut signal.sender {
            *parent = parent.take().and_then(|(pid, _)| {
                let recorded =
                    self.table.threads.get(&pid.leader()).map(|thread| thread.comm.clone());
                Some((pid, recorded.or_else(|| Some(self.inspector.identify(pid.leader())?.comm))?))
            });
        }
        self.output.emit_for_process(stamp, EventKind::Signal(signal));
    }

    fn map(&mut self, stamp: &Stamp, mapping: Mapping) {
        self.table.map(stamp, mapping);
        if let Some(process) = self.table.processes.get_mut(&stamp.pid) {
            self.stacks.list_runtime(stamp.pid, process);
        }
    }

    fn lose(&mut self, stamp: &Stamp, loss: Loss) {
        if loss.ring == Ring::Timeline && loss.until > stamp.time {
            self.cpus.lose(stamp, loss.until);
            self.throttling.lost_until = self.throttling.lost_until.max(loss.until);
            self.refresher.sweep_after(loss.until);
        }
        self.output.emit(stamp, EventKind::Loss(loss));
    }

    #[inline]
    fn lifecycle(&mut self) -> Lifecycle<'_, ThreadStacks> {
        let Self { table, scope, counters, throttling, inspector, output, .. } = self;
        Lifecycle { table, scope, counters, throttling, inspector: &mut **inspector, output }
    }

    fn blocker_writer(&mut self) -> BlockerWriter<'_, ThreadStacks> {
        let Self { long_waits, table, outsiders, inspector, output, .. } = self;
        BlockerWriter { long_waits, table, outsiders, inspector: &mut **inspector, output }
    }

    fn readings(&mut self) -> Readings<'_> {
        let Self { table, stacks, inspector, output, .. } = self;
        Readings { table, stacks, inspector: &mut **inspector, output }
    }

    #[inline]
    fn switches(&mut self) -> Switches<'_> {
        let Self {
            table,
            cpus,
            stacks,
            outsiders,
            connections,
            long_waits,
            throttling,
            inspector,
            output,
            ..
        } = self;
        let inspector = &mut **inspector;
        Switches {
            table,
            cpus,
            stacks,
            outsiders,
            connections,
            long_waits,
            throttling,
            inspector,
            output,
        }
    }
}
