//! Takes the stacks that come after a wait has begun: from `/proc`, from a runtime's memory, and
//! from the thread itself when it has its CPU back.

use offtrace_format::{
    EventKind, Nanos, Object, Origin, Probe, Sample, StackId, State, TaskGroup, Tasks,
};

use super::builder::StackBuilder;
use super::intern::{Interned, Lack};
use super::sites::CodeChanges;
use super::thread_stacks::{ThreadStacks, Threads};
use crate::base::raw::{Probed, SiteRequest, StackSnapshot, Stamp};
use crate::base::runtime_stack::{RuntimeStack, TaskSample, WaitingTasks};
use crate::inspect::{Inspector, Need, Question, Reach, Request};
use crate::threads::output::Output;

/// A reading can show that a stack goes on elsewhere, or that a runtime was not known yet.
const MAX_READINGS: u8 = 3;

pub struct Readings<'a> {
    pub table: &'a mut Threads,
    pub stacks: &'a mut StackBuilder,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl Readings<'_> {
    /// A reading during which the thread switched is dropped.
    pub fn blocked(&mut self, stamp: &Stamp, probed: Probed) {
        let Probed { since, state, kernel_names, stack: mut snapshot } = probed;
        if !self.table.held_still(stamp, since) {
            return;
        }
        let Some((thread, process)) = self.table.get_mut(stamp.tid) else { return };
        let open = thread.stacks.open;
        if let (Some(read), Some(sampled)) = (&mut snapshot.registers, open.registers)
            && (read.ip, read.sp) == (sampled.ip, sampled.sp)
        {
            (read.fp, read.link) = (sampled.fp, sampled.link);
        }
        let mut seen = Interned::default();
        if state != State::RUNNABLE {
            let changes = self.stacks.refresh_code(stamp, process, self.inspector, self.output);
            self.stacks.add_linked_frames(stamp, process, &mut snapshot, self.inspector);
            seen = self.stacks.build(stamp, process, &snapshot, &kernel_names);
            if snapshot.registers.is_some() {
                let checks_callers = self.stacks.checks_callers;
                compare_with_site(
                    stamp,
                    &mut thread.stacks,
                    (&seen, changes),
                    checks_callers,
                    self.output,
                );
            }
        }
        let argument = snapshot.registers.and_then(|registers| registers.first_argument);
        let object = argument.and_then(|argument| seen.call.object(argument));
        match object {
            Some(Object::Descriptor(number)) => {
                process.descriptors.waited(stamp, number, None, self.output)
            }
            Some(Object::Futex(address)) => {
                process.locks.name(stamp, address, &process.space, self.output)
            }
            _ => {}
        }

        thread.stacks.open.readings = open.readings.saturating_add(1);
        if snapshot.registers.is_some() {
            self.output.watch(stamp, thread.last_switch, Need::NoStack);
        }
        match seen.lack.filter(|_| thread.stacks.open.readings < MAX_READINGS) {
            Some(Lack::Memory(address)) if snapshot.more_memory.is_empty() => {
                self.output.ask(stamp.pid, stamp.tid, Question::Stack(Reach::AlsoFrom(address)))
            }
            Some(Lack::RuntimeFrames) if open.readings == 0 => {
                self.output.ask(stamp.pid, stamp.tid, Question::Stack(Reach::Near))
            }
            _ => {}
        }
        let interner = &mut self.stacks.interner;
        let depth = |id| {
            let stack = interner.definitions.stack_by_id(id);
            (!stack.truncated, if stack.truncated { stack.user.len() } else { 0 })
        };
        // A borrowed stack gives way to the wait's own, unless that has less.
        let replaces =
            |(new, old)| depth(new) > depth(old) || open.is_unchecked && depth(new) == depth(old);
        let is_better = seen.has_runtime_frames
            || snapshot.registers.is_some() && seen.stack.zip(open.stack).is_some_and(replaces);
        let stack = match seen.stack.zip(open.stack) {
            Some((new, old)) if is_better => Some(interner.with_kernel_frames(new, old)),
            _ => seen.stack,
        };
        if is_better || open.stack.is_none() {
            (thread.stacks.open.stack, thread.stacks.open.is_unchecked) = (stack, false);
        }
        let origin = if is_better { Origin::COMPLETED } else { Origin::PROC };
        self.emit(stamp, since, (origin, state), stack, object);
    }

    /// The thread is about to run again. Without a snapshot, its callers are those of its site.
    pub fn resumed(&mut self, stamp: &Stamp, snapshot: Option<&StackSnapshot>) {
        let Some((thread, process)) = self.table.get_mut(stamp.tid) else { return };
        let open = thread.stacks.open;
        if open.site.is_none() || open.stack.is_some() && !open.is_unchecked {
            return;
        }
        let mut stack = open.stack;
        if let Some(snapshot) = snapshot {
            let changes = self.stacks.refresh_code(stamp, process, self.inspector, self.output);
            let seen = self.stacks.build(stamp, process, snapshot, &[]);
            if snapshot.is_cut || seen.lack == Some(Lack::RuntimeFrames) {
                return;
            }
            let checks_callers = self.stacks.checks_callers;
            compare_with_site(
                stamp,
                &mut thread.stacks,
                (&seen, changes),
                checks_callers,
                self.output,
            );
            // The scheduler's own frame differs between leaving a CPU and getting it back.
            let like_the_sites = |(own, lent)| self.stacks.interner.with_kernel_frames(own, lent);
            stack = seen.stack.zip(open.stack).map(like_the_sites).or(seen.stack);
        }
        if stack.is_some() {
            self.emit(stamp, stamp.time, (Origin::RESUMED, State::RUNNABLE), stack, None);
        }
    }

    pub fn running(&mut self, stamp: &Stamp, runtime: &RuntimeStack) {
        if self.table.has_thread(stamp) && runtime.frames().next().is_some() {
            let stack = Some(self.stacks.interner.intern_running(runtime));
            self.emit(stamp, stamp.time, (Origin::COMPLETED, State::RUNNABLE), stack, None);
        }
    }

    pub fn tasks(&mut self, stamp: &Stamp, TaskSample { since, runtime, groups }: TaskSample) {
        if !self.table.has_process(stamp.pid) {
            return;
        }
        let interner = &mut self.stacks.interner;
        let group = |tasks: WaitingTasks| TaskGroup {
            stack: interner.intern_task(&tasks.stack),
            count: tasks.count,
            is_runnable: tasks.is_runnable,
            longest_ms: u32::try_from((stamp.time - tasks.oldest_since).0 / 1_000_000)
                .unwrap_or(u32::MAX),
            holder: tasks.holder.map(|holder| interner.intern_task(&holder)),
            sockets: tasks.sockets,
        };
        let tasks = Tasks {
            since,
            runtime: runtime.into(),
            groups: groups.into_iter().map(group).collect(),
        };
        self.output.emit_for_process(stamp, EventKind::Tasks(tasks.into()));
    }

    fn emit(
        &mut self,
        stamp: &Stamp,
        since: Nanos,
        (origin, state): (Origin, State),
        stack: Option<StackId>,
        object: Option<Object>,
    ) {
        let (raw_state, priority, next) = (0, 0, None);
        let sample = Sample { origin, period: 1, state, raw_state, priority, next, stack, object };
        self.output.emit(stamp, EventKind::Probe(Probe { since, sample }.into()));
    }
}

fn compare_with_site(
    stamp: &Stamp,
    thread: &mut ThreadStacks,
    (seen, changes): (&Interned, CodeChanges),
    checks_callers: bool,
    output: &mut Output,
) {
    let Some(key) = thread.open.site else { return };
    let site = thread.sites.visit(key, stamp.time, changes);
    if !thread.open.is_unchecked {
        site.compare(seen);
    } else if site.compare_unchecked(seen, checks_callers) {
        output.requests.push(Request::Site(SiteRequest::CheckAlways(key)));
    }
}
