//! Gives each wait its stack and its object, and keeps the wake-ups of recorded threads.

use offtrace_format::{
    CpuSample, EventKind, Nanos, Object, Origin, Rival, Sample, SiteId, State, SwitchOut, Text,
    Tid, Waker, Wakeup,
};
use offtrace_reasons::FILE_LOCK_RETRY;

use super::builder::StackBuilder;
use super::thread_stacks::{OpenWait, ThreadStacks, Threads};
use crate::base::anomaly::AnomalyKind;
use crate::base::raw::{
    Departure, FileId, GlobalTid, LockReading, Operand, Predecessor, RawWaker, ShortComm,
    StackSnapshot, Stamp, SwitchSample,
};
use crate::base::system_calls::Role;
use crate::inspect::{Inspector, Need, Question, Reach, Request};
use crate::stacks::intern::{Interned, Lack};
use crate::threads::connections::Connections;
use crate::threads::holders::Holders;
use crate::threads::long_waits::LongWaits;
use crate::threads::output::Output;
use crate::threads::outsiders::Outsiders;
use crate::threads::table::Thread;
use crate::threads::throttling::Throttling;
use crate::threads::turn::Activity;

/// A thread that is runnable for this long has been kept waiting.
const LONG_RUNNABLE: Nanos = Nanos::from_millis(1);
/// Priorities below this are real-time ones.
const FIRST_FAIR_PRIORITY: i32 = 100;

/// What one CPU's next switch or wake-up is joined with.
#[derive(Default)]
pub struct CpuState {
    pub sample: Option<(Stamp, Box<SwitchSample>)>,
    pub waker_stack: Option<(GlobalTid, Box<StackSnapshot>)>,
    /// The thread and whether it was a switch-in.
    pub last_switch: Option<(Tid, bool)>,
    lost_until: Nanos,
}

#[derive(Default)]
pub struct CpuStates(Vec<CpuState>);

impl CpuStates {
    #[inline]
    pub fn of(&mut self, stamp: &Stamp) -> &mut CpuState {
        let number = stamp.cpu.0 as usize;
        if number >= self.0.len() {
            self.0.resize_with(number + 1, CpuState::default);
        }
        &mut self.0[number]
    }

    pub fn lose(&mut self, stamp: &Stamp, until: Nanos) {
        *self.of(stamp) = CpuState { lost_until: until, ..CpuState::default() };
    }
}

#[derive(Clone, Copy)]
struct Described {
    sample: Sample,
    /// Left out where the stack says all that the site would.
    site: Option<SiteId>,
    may_be_for_lock: bool,
    lack: Option<Lack>,
}

pub struct Switches<'a> {
    pub table: &'a mut Threads,
    pub cpus: &'a mut CpuStates,
    pub stacks: &'a mut StackBuilder,
    pub outsiders: &'a mut Outsiders,
    pub connections: &'a mut Connections,
    pub long_waits: &'a mut LongWaits,
    pub throttling: &'a mut Throttling,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl Switches<'_> {
    #[inline]
    pub fn switch_in(
        &mut self,
        stamp: &Stamp,
        predecessor: Option<Predecessor>,
        is_recorded: bool,
    ) {
        if self.is_new(stamp, true, is_recorded)
            && let Some((thread, process)) = self.table.get_mut(stamp.tid)
        {
            (thread.last_switch, thread.stacks.open) = (Some(stamp.time), OpenWait::default());
            process.active_thread = Some(stamp.tid);
            process.freezer.last_run = stamp.time;
            let turn = &mut thread.turn;
            let since = self.throttling.waiting_since(turn);
            (turn.activity, turn.cpu) = (Activity::Running, stamp.cpu);
            self.throttling.list(stamp.tid, turn);
            if since.is_some_and(|since| since + LONG_RUNNABLE <= stamp.time) {
                Throttling::suspect(&Stamp { pid: thread.pid, ..*stamp }, turn, self.output);
                predecessor.into_iter().for_each(|predecessor| self.rival(stamp, predecessor));
            }
            self.output.emit(stamp, EventKind::SwitchIn);
        }
    }

    /// A recorded thread's own switches say when it had the CPU.
    fn rival(&mut self, stamp: &Stamp, Predecessor { tid, since, name }: Predecessor) {
        if !self.table.is_named(tid) {
            self.outsiders.name(
                &Stamp { tid, ..*stamp },
                name,
                self.table,
                self.inspector,
                self.output,
            );
            self.output.emit(stamp, EventKind::Rival(Rival { since, tid }.into()));
        }
    }

    #[inline]
    pub fn switch_out(
        &mut self,
        stamp: &Stamp,
        preempted: bool,
        departure: Option<Departure>,
        is_recorded: bool,
    ) {
        let cpu = self.cpus.of(stamp);
        let sampled =
            cpu.sample.take().filter(|(of, _)| of.tid == stamp.tid && of.time >= cpu.lost_until);
        if !self.is_new(stamp, false, is_recorded) {
            return;
        }
        let sampled = sampled.as_ref().map(|(_, sample)| &**sample);
        let fields = sampled.and_then(|sample| sample.fields.as_ref());
        let departure =
            departure.or(sampled.map(|_| fields.map(Departure::from).unwrap_or_default()));
        let mut retries_lock = false;
        if let Some(thread) = self.table.threads.get_mut(&stamp.tid) {
            thread.last_switch = Some(stamp.time);
            retries_lock =
                thread.is_polling_lock && !preempted && self.long_waits.note_sleep(stamp, thread);
            let turn = &mut thread.turn;
            turn.activity =
                if preempted { Activity::Runnable(stamp.time) } else { Activity::Blocked };
            turn.cpu = stamp.cpu;
            turn.is_real_time = departure.is_some_and(|left| left.priority < FIRST_FAIR_PRIORITY);
            if thread.comm_is_stale {
                let told = fields.map(|fields| Text::new(fields.prev_comm.as_bytes()));
                let comm = told.or_else(|| Some(self.inspector.identify(stamp.tid)?.comm));
                thread.comm_is_stale = comm.is_none() && !self.inspector.is_live();
                comm.into_iter().for_each(|comm| self.table.rename(stamp, comm, self.output));
            }
        }
        let described = departure.and_then(|left| self.describe(stamp, preempted, &left, sampled));
        let (mut sample, site) = (described.map(|of| of.sample), described.and_then(|of| of.site));
        if retries_lock {
            self.mark_lock_retry(stamp, sample.as_mut());
        }
        let lack = described.and_then(|of| of.lack).filter(|_| !preempted);
        if !preempted && sample.is_none_or(|sample| sample.stack.is_none() && sampled.is_none()) {
            self.output.watch(stamp, Some(stamp.time), Need::Stack(Question::Thread));
        } else if let Some(lack) = lack {
            let reach = if let Lack::Memory(at) = lack { Reach::AlsoFrom(at) } else { Reach::Near };
            self.output.watch(stamp, Some(stamp.time), Need::Stack(Question::Stack(reach)));
        } else if !preempted && sample.is_some_and(|sample| sample.origin == Origin::UNCHECKED) {
            self.output.watch(stamp, Some(stamp.time), Need::Confirmation);
        }
        self.output.emit(stamp, EventKind::SwitchOut(SwitchOut { preempted, sample, site }));
        if let Some(Object::Descriptor(number)) = sample.and_then(|sample| sample.object)
            && let Some((_, process)) = self.table.get_mut(stamp.tid)
        {
            let file = match departure.map(|departure| departure.operand) {
                Some(Operand::Descriptor(_, file)) => Some(file),
                _ => None,
            };
            process.descriptors.waited(stamp, number, file, self.output);
            if let Some(FileId::Socket(inode)) = file {
                self.connections.note_wait(stamp, inode, self.output);
            }
        }
        if let Some(Object::Futex(address)) = sample.and_then(|sample| sample.object)
            && let Some(process) = self.table.processes.get_mut(&stamp.pid)
        {
            process.locks.name(stamp, address, &process.space, self.output);
        }
        let owner = match departure.map(|departure| departure.operand) {
            Some(Operand::Futex(_, owner)) => owner,
            _ => None,
        };
        if owner.is_some() || described.is_some_and(|of| of.may_be_for_lock) {
            self.holders().wait_began(stamp, owner);
        }
    }

    /// The mark is among the kernel frames, which a later reading of the wait keeps.
    #[cold]
    fn mark_lock_retry(&mut self, stamp: &Stamp, sample: Option<&mut Sample>) {
        if let Some((sample, thread)) = sample.zip(self.table.threads.get_mut(&stamp.tid)) {
            sample.stack =
                sample.stack.map(|stack| self.stacks.interner.with_mark(stack, FILE_LOCK_RETRY));
            thread.stacks.open.stack = sample.stack;
        }
    }

    #[inline]
    fn holders(&mut self) -> Holders<'_, ThreadStacks> {
        let Self { table, outsiders, inspector, output, .. } = self;
        Holders { table, outsiders, inspector: *inspector, output }
    }

    /// Takes what `/proc` has shown of the lock that a thread is blocked on, from `since` on.
    pub fn lock_read(&mut self, stamp: &Stamp, since: Nanos, reading: &LockReading) {
        if self.holders().read(stamp, since, reading)
            && let Some(Thread { stacks, .. }) = self.table.threads.get_mut(&stamp.tid)
            && let Some(site) = stacks.open.site.and_then(|key| stacks.sites.get_mut(key))
        {
            site.is_no_lock = *reading == LockReading::NoLock;
        }
    }

    /// A thread that is born while events are opened can get two sets, and double its records.
    #[inline]
    fn is_new(&mut self, stamp: &Stamp, is_in: bool, is_recorded: bool) -> bool {
        let this = Some((stamp.tid, is_in));
        let is_repeat = std::mem::replace(&mut self.cpus.of(stamp).last_switch, this) == this;
        if is_repeat && is_recorded {
            self.output.anomalies.count(AnomalyKind::DuplicateRecord);
        }
        is_recorded && !is_repeat
    }

    #[inline]
    fn describe(
        &mut self,
        stamp: &Stamp,
        preempted: bool,
        departure: &Departure,
        sampled: Option<&SwitchSample>,
    ) -> Option<Described> {
        let mut sample = self.scheduling(stamp, preempted, departure);
        let (thread, process) = self.table.get_mut(stamp.tid)?;
        if sample.state == State::UNINTERRUPTIBLE {
            process.disk_wait_at = Some(stamp.time);
        }
        let changes = self.stacks.refresh_code(stamp, process, self.inspector, self.output);
        let seen =
            sampled.map(|sampled| Box::new(self.stacks.build(stamp, process, &sampled.stack, &[])));
        let seen = seen.as_deref();
        let (mut call, mut id, mut is_no_lock) = (seen.map(|seen| seen.call), None, false);
        match sampled {
            Some(sampled) => (sample.stack, sample.period) = (seen?.stack, sampled.period),
            None => sample.origin = Origin::SITE,
        }
        let mut lack = seen.and_then(|seen| seen.lack);
        if let Some(key) = departure.site {
            let site = thread.stacks.sites.visit(key, stamp.time, changes);
            if let Some(seen) = seen.filter(|_| sampled.is_some_and(|of| !of.stack.is_cut)) {
                site.learn(seen);
            }
            let only_stack = site.only_stack();
            if only_stack.is_some() {
                // The site's other waits have the stack too, so a sample stands for itself alone.
                (sample.stack, sample.period) = (only_stack, 1);
            }
            lack = if only_stack.is_some() { site.lack } else { lack };
            // Another wait at the site may have had its interpreted functions read.
            let is_partial = lack == Some(Lack::RuntimeFrames) && !preempted && !key.is_diffuse();
            let is_own =
                departure.are_callers_checked || sampled.is_some_and(|of| !of.stack.is_cut);
            if is_partial {
                sample.origin = Origin::NATIVE_ONLY;
                id = Some(site.id(&mut self.stacks.next_site));
            } else if only_stack.is_some() && !is_own {
                sample.origin = Origin::UNCHECKED;
            }
            if only_stack.is_none() || seen.is_some() {
                id = Some(site.id(&mut self.stacks.next_site));
                self.output.requests.extend(site.request(key, stamp.time, seen).map(Request::Site));
            }
            (call, is_no_lock) = (call.or(Some(site.call())), site.is_no_lock);
        }
        let registers = sampled.and_then(|sampled| sampled.stack.registers);
        let (site, is_unchecked) = (departure.site, sample.origin == Origin::UNCHECKED);
        thread.stacks.open =
            OpenWait { site, stack: sample.stack, is_unchecked, registers, readings: 0 };
        let argument = registers.and_then(|registers| registers.first_argument);
        sample.object = match departure.operand {
            _ if preempted || sample.state == State::RUNNABLE => None,
            Operand::Futex(address, _) => Some(Object::Futex(address)),
            Operand::Descriptor(number, _) => Some(Object::Descriptor(number)),
            Operand::Unclassified(argument) => call.and_then(|call| call.object(argument)),
            _ => call.zip(argument).and_then(|(call, argument)| call.object(argument)),
        };
        let is_lock_call = match sample.object {
            Some(Object::Futex(_)) => true,
            object => object.is_some() && call == Some(Role::LocksFile),
        };
        Some(Described { sample, site: id, may_be_for_lock: is_lock_call && !is_no_lock, lack })
    }

    /// What the scheduler says of a switch.
    #[inline]
    fn scheduling(&mut self, stamp: &Stamp, preempted: bool, departure: &Departure) -> Sample {
        let Departure { state, raw_state, priority, .. } = *departure;
        let (origin, next, stack, object) = (Origin::TRACEPOINT, None, None, None);
        let mut sample =
            Sample { origin, period: 1, state, raw_state, priority, next, stack, object };
        if departure.prev == GlobalTid::IDLE {
            sample.origin = Origin::SOFTWARE;
            sample.state = if preempted { State::RUNNABLE } else { State::UNKNOWN };
            return sample;
        }
        self.table.learn_global(stamp.tid, departure.prev);
        sample.next = self.table.local_tid(departure.next);
        if let (Some(tid), Operand::Preemptor(name)) = (sample.next, departure.operand) {
            self.outsiders.name(
                &Stamp { tid, ..*stamp },
                Some(name),
                self.table,
                self.inspector,
                self.output,
            );
        }
        sample
    }

    pub fn running(&mut self, stamp: &Stamp, period: Nanos, mut snapshot: StackSnapshot) {
        if let Some((thread, process)) = self.table.get_mut(stamp.tid) {
            let read = thread.stacks.sampled_in.take().filter(|(time, _)| *time == stamp.time);
            let mut compiled =
                || self.stacks.compiled_stack(stamp, process, &snapshot, self.inspector);
            snapshot.runtime = read.map(|(_, stack)| stack).or_else(|| compiled().map(Box::new));
            self.stacks.add_linked_frames(stamp, process, &mut snapshot, self.inspector);
        }
        let stack = self.build(stamp, &snapshot).stack;
        self.output.emit(stamp, EventKind::CpuSample(CpuSample { period, stack }));
    }

    /// The stamp names the task that ran on the waker's CPU.
    #[inline]
    pub fn wake(
        &mut self,
        stamp: &Stamp,
        wakee: GlobalTid,
        (waker, name): (RawWaker, Option<ShortComm>),
        snapshot: Option<Box<StackSnapshot>>,
    ) {
        let sampled = self.cpus.of(stamp).waker_stack.take().filter(|(of, _)| *of == wakee);
        let snapshot = snapshot.or(sampled.map(|(_, snapshot)| snapshot));
        let Some(wakee) = self.table.local_tid(wakee) else { return };
        let Some(Thread { turn, is_polling_lock, .. }) = self.table.threads.get_mut(&wakee) else {
            return;
        };
        // One that is woken for something else has not slept in order to try again.
        *is_polling_lock &= matches!(waker, RawWaker::Known(Waker::Timer));
        if turn.activity == Activity::Blocked {
            turn.activity = Activity::Runnable(stamp.time);
            self.throttling.list(wakee, turn);
        }
        let waker = match waker {
            RawWaker::Known(waker) => waker,
            RawWaker::Reaped(global) => {
                self.table.former_tid(global).map_or(Waker::Invisible, Waker::Thread)
            }
        };
        if let Waker::Thread(tid) = waker {
            self.outsiders.name(
                &Stamp { tid, ..*stamp },
                name,
                self.table,
                self.inspector,
                self.output,
            );
        }
        // The user stack of an outsider, or of a task that was merely interrupted, is not ours.
        let stack = snapshot.and_then(|snapshot| match waker {
            Waker::Thread(tid) if self.table.threads.contains_key(&tid) => {
                self.build(stamp, &snapshot).stack
            }
            _ => self.stacks.interner.intern(&snapshot, &[], None).stack,
        });
        self.output
            .emit(&Stamp { tid: wakee, ..*stamp }, EventKind::Wakeup(Wakeup { waker, stack }));
    }

    fn build(&mut self, stamp: &Stamp, snapshot: &StackSnapshot) -> Interned {
        let Some((_, process)) = self.table.get_mut(stamp.tid) else { return Interned::default() };
        self.stacks.refresh_code(stamp, process, self.inspector, self.output);
        self.stacks.build(stamp, process, snapshot, &[])
    }
}
