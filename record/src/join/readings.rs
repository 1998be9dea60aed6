//! Takes the stacks that were read from `/proc` and from a runtime's memory.

use offtrace_format::{EventKind, Nanos, Object, Origin, Probe, Sample, StackId, State};

use super::lookups::Schedule;
use super::output::Output;
use super::stacks::StackBuilder;
use super::tasks::Tasks;
use crate::intern::{Interned, Lack};
use crate::probe::{Inspector, Reach, Request};
use crate::raw::{Probed, Stamp};
use crate::runtime_stack::RuntimeStack;

/// A reading can show that a stack goes on elsewhere, or that a runtime was not known yet.
const MAX_READINGS: u8 = 3;

pub struct Readings<'a> {
    pub tasks: &'a mut Tasks,
    pub stacks: &'a mut StackBuilder,
    pub schedule: &'a mut Schedule,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl Readings<'_> {
    /// A reading during which the thread switched is dropped.
    pub fn blocked(&mut self, stamp: &Stamp, probed: Probed) {
        let Probed { since, state, kernel_names, stack: mut snapshot } = probed;
        if !self.tasks.held_still(stamp, since) {
            return;
        }
        let Some((thread, process)) = self.tasks.get_mut(stamp.tid) else { return };
        let open = thread.open_stack;
        if let (Some(read), Some(sampled)) = (&mut snapshot.registers, open.registers)
            && (read.ip, read.sp) == (sampled.ip, sampled.sp)
        {
            (read.fp, read.link) = (sampled.fp, sampled.link);
        }
        let mut seen = Interned::default();
        if state != State::RUNNABLE {
            let changes = self.stacks.refresh_code(stamp, process, self.inspector, self.output);
            seen = self.stacks.build(stamp, process, &snapshot, &kernel_names);
            if let Some(key) = thread.open_site.filter(|_| snapshot.registers.is_some()) {
                thread.sites.visit(key, stamp.time, changes).compare(&seen);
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

        thread.open_stack.readings = open.readings.saturating_add(1);
        if snapshot.registers.is_some() {
            self.schedule.has_stack(stamp.tid);
        }
        match seen.lack.filter(|_| thread.open_stack.readings < MAX_READINGS) {
            Some(Lack::Memory(address)) if snapshot.more_memory.is_empty() => self
                .inspector
                .request(stamp.pid, stamp.tid, Request::Stack(Reach::AlsoFrom(address))),
            Some(Lack::RuntimeFrames) if open.readings == 0 => {
                self.inspector.request(stamp.pid, stamp.tid, Request::Stack(Reach::Near))
            }
            _ => {}
        }
        let interner = &mut self.stacks.interner;
        let depth = |id| {
            let stack = interner.definitions.stack_by_id(id);
            (!stack.truncated, if stack.truncated { stack.user.len() } else { 0 })
        };
        let is_better = seen.has_runtime_frames
            || seen.stack.zip(open.stack).is_some_and(|(new, old)| depth(new) > depth(old));
        let stack = match seen.stack.zip(open.stack) {
            Some((new, old)) if is_better => Some(interner.with_kernel_frames(new, old)),
            _ => seen.stack,
        };
        if is_better || open.stack.is_none() {
            thread.open_stack.stack = stack;
        }
        let origin = if is_better { Origin::COMPLETED } else { Origin::PROC };
        self.emit(stamp, since, (origin, state), stack, object);
    }

    pub fn running(&mut self, stamp: &Stamp, runtime: &RuntimeStack) {
        if self.tasks.has_thread(stamp) && runtime.frames().next().is_some() {
            let stack = Some(self.stacks.interner.intern_running(runtime));
            self.emit(stamp, stamp.time, (Origin::COMPLETED, State::RUNNABLE), stack, None);
        }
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
